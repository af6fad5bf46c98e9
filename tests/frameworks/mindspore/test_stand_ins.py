import onnx
import pytest
from mindspore import nn, ops

from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.mindspore import export
from tests.frameworks.mindspore.networks import decibels, images

KINDS = {
    "activations": lambda: [nn.HSwish(), ops.hardswish, ops.HSigmoid(), nn.Mish(), nn.ELU(), ops.selu],
    "pools": lambda: [nn.AdaptiveMaxPool2d(1), lambda x: ops.adaptive_max_pool2d(x, 2), lambda x: ops.max_pool2d(x, 3)],
    "resizes": lambda: [
        nn.Upsample(scale_factor=2.0, recompute_scale_factor=True),
        ops.ResizeNearestNeighbor((11, 13)),
        lambda x: ops.interpolate(x, (11, 20), mode="bilinear"),
        lambda x: ops.interpolate(ops.avg_pool2d(x, 3, 2), size=x.shape[2:], mode="bilinear", align_corners=True),
        lambda x: ops.ResizeBilinearV2()(x, (12, 12)),
    ],
    "pads": lambda: [
        nn.ZeroPad2d((1, 2, 0, 3)),
        lambda x: ops.pad(x, (1, 2, 0, 1), "reflect"),
        lambda x: ops.pad(x, (1, 2, 0, 1), mode="replicate"),
    ],
    "transposed": lambda: [
        nn.Conv2dTranspose(2, 2, (1, 3), 2),
        nn.Conv2dTranspose(2, 2, (1, 3), 2, "valid"),
        nn.Conv2dTranspose(2, 2, 4, 2, "pad", 1),
    ],
}


class Beside(nn.Cell):
    def __init__(self, calls):
        super().__init__()
        self.conv = nn.Conv2d(2, 2, 3)
        self.layers = nn.CellList([x for x in calls if isinstance(x, nn.Cell)])
        self.functions = [x for x in calls if not isinstance(x, nn.Cell)]

    def construct(self, x):
        x = self.conv(x) * 8
        return [layer(x) for layer in self.layers] + [function(x) for function in self.functions]


@pytest.mark.parametrize("kind", KINDS)
def test_a_float_network_gets_the_real_operators_and_a_free_batch(kind, tmp_path):
    path = export(network := Beside(KINDS[kind]()), images(2), file_name=tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    found = OnnxRuntime().open(path).run({"x": images(3).asnumpy()}).values()
    assert min(decibels(*pair) for pair in zip(network(images(3)), found, strict=True)) > 100
