from contextlib import chdir
from functools import cached_property

import mindspore as ms

from tests.docs.running import Setting, run_page
from tests.frameworks.mindspore import networks


class Cell(Setting):
    are_separate = True  # a data set serves one mindspore.Model
    nn, Network = ms.nn, networks.Residual
    network = cached_property(lambda self: networks.Residual())
    images = cached_property(lambda self: networks.images())
    loss = cached_property(lambda self: ms.nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean"))
    optimizer = cached_property(lambda self: ms.nn.SGD(self.network.trainable_params(), 0.01))
    dataset = cached_property(lambda self: ms.dataset.GeneratorDataset(networks.labelled(2), ["x", "y"], shuffle=False))


def test_the_samples_run(tmp_path):
    with chdir(tmp_path):
        run_page("docs/mindspore.md", Cell)
