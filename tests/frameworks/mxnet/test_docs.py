from functools import cached_property

import numpy as np

from tests.docs.running import Setting, run_page
from tests.frameworks.mxnet.networks import Residual, answers, filled, images, mx


def checkpoint(path):
    (block := filled(Residual())).hybridize()
    answers(block, images(0))
    block.export("model")


class Block(Setting):
    files = ("model-symbol.json", checkpoint), ("rows.npz", lambda path: np.savez(path, data=images(0, 24)))
    net = cached_property(lambda self: filled(Residual()))

    @cached_property
    def loader(self):
        rows = mx.gluon.data.ArrayDataset(images(0), answers(self.net, images(0))[0].argmax(1).astype(np.float32))
        return mx.gluon.data.DataLoader(rows, batch_size=4)

    calib_loader = val_loader = property(lambda self: self.loader)


def test_the_samples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page("docs/mxnet.md", Block)
