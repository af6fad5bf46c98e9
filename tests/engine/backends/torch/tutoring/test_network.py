"""An ONNX graph in torch gives what ONNX Runtime gives, and gradients that are right."""

import numpy as np
import onnx
import onnx_ir
import pytest
import torch
import transformers

from featherweight.engine.backends.torch.tutoring.network import OPERATORS, Network, bound
from featherweight.engine.core.recipe import LayerChoice, Recipe, Rewrite
from featherweight.engine.core.tuition import NotTrainable
from featherweight.engine.data.metrics import fidelity_db
from tests import graphs

CPU = torch.device("cpu")
CONSTANTS = {"half": 0.5, "less": -0.3, "two": 2.0, "one": 1, "three": 3, "minus": -2, "first": [0], "last": [-1]}
CONSTANTS |= {"pair": [2], "ends": [0, -1], "back": [-2], "far": [-(2**63)], "huge": [2**63 - 1], "sizes": [1, 3]}
CONSTANTS |= {"shape": [0, -1, 3], "wide": [2, 1, 1, 1, 1], "times": [1, 2, 1, 3], "edges": [0, 0, 1, 2, 0, 0, 2, 1]}
CONSTANTS |= {"row": (6,), "channel": (4,), "positive": [0.5, 1, 2, 3], "matrix": (6, 6), "kernel": (6, 2, 3, 2)}
CONSTANTS |= {"places": [[0, -1], [1, 2]], "square": [[[[0, -1], [3, 3]]]], "cells": (2, 5, 6), "some": (1, 1, 2, 2)}
CONSTANTS |= {"target": [2, 4, 3, 8]}
UNARY = "Abs Ceil Cos Elu Erf Exp Floor Gelu GlobalAveragePool GlobalMaxPool HardSigmoid HardSwish Identity IsInf IsNaN"
UNARY += " LeakyRelu LogSoftmax LpNormalization Mish Neg Reciprocal Relu Round Shape Sigmoid Sign Sin Size Softmax"
UNARY += " Softplus Tanh Transpose Trilu Flatten ArgMax ArgMin ReduceSum"
BINARY = "Add Sub Mul Div Max Min Sum Equal Greater GreaterOrEqual Less LessOrEqual PRelu"
POOL = "kernel_shape = [3, 2], strides = [2, 2]"
LINES = [
    *(f"y = {name} (x)" for name in UNARY.split()),
    *(f"y = {name} (x, row)" for name in BINARY.split()),
    *(f"y = Reduce{name} <keepdims = 0> (x, ends)" for name in ("Mean", "Sum", "Max", "Min", "L1", "L2", "SumSquare")),
    *(f"a = Less (x, half) \n b = Greater (x, row) \n c = Not (b) \n y = {x} (a, c)" for x in ("And", "Or", "Xor")),
    *(f"y = ScatterElements <axis = 3, reduction = {x}> (x, square, some)" for x in ('"add"', '"max"', '"mul"')),
    *(f"y = Pad <mode = {mode}> (x, edges, half)" for mode in ('"constant"', '"reflect"', '"edge"')),
    *(
        f"y = {operator}, {padding}> ({inputs})"
        for padding in ("pads = [1, 1, 1, 1]", "pads = [0, 1, 2, 0]", 'auto_pad = "SAME_LOWER"', 'auto_pad = "VALID"')
        for operator, inputs in [
            ("Conv <group = 2, strides = [2, 1]", "x, kernel, row"),
            (f"MaxPool <{POOL}", "x"),
            (f"AveragePool <{POOL}", "x"),
            (f"AveragePool <{POOL}, count_include_pad = 1", "x"),
        ]
    ),
    f"y = MaxPool <{POOL}, ceil_mode = 1, dilations = [1, 2]> (x)",
    "a = Abs (x) \n b = Sqrt (a) \n c = Log (b) \n y = Pow (c, two)",
    "a = Mul (x, two) \n b = Cast <to = 7> (a) \n c = Div (b, minus) \n d = Mod (c, three) \n y = CastLike (d, x)",
    "a = Round (x) \n b, y = TopK <axis = 2> (a, pair)",
    "y, b = TopK <largest = 0> (x, pair)",
    "a = Round (x) \n y = ArgMax <axis = -1, keepdims = 0, select_last_index = 1> (a)",
    "y = Clip (x, , half)",
    'y = Gelu <approximate = "tanh"> (x)',
    "a = Less (x, less) \n y = Where (a, half, x)",
    "a = Less (x, less) \n y = NonZero (a)",
    "y = CumSum <exclusive = 1, reverse = 1> (x, minus)",
    "y = MatMul (x, matrix)",
    "a = Flatten <axis = -1> (x) \n y = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (a, matrix, row)",
    'y = Einsum <equation = "bchw,wv->bvh"> (x, matrix)',
    "y = LayerNormalization <epsilon = 0.1> (x, row, row)",
    "y = RMSNormalization <epsilon = 0.1> (x, row)",
    "y = BatchNormalization (x, channel, positive, channel, positive)",
    "y = InstanceNormalization (x, channel, positive)",
    "y = Reshape (x, shape)",
    "a = Unsqueeze (x, ends) \n y = Squeeze (a, first)",
    "a, b = Split <axis = 1> (x, sizes) \n y = Concat <axis = 1> (b, a)",
    "a, y = Split <axis = 2, num_outputs = 2> (x)",
    "y = Slice (x, back, huge, last)",
    "y = Slice (x, last, far, pair, back)",
    "y = Expand (x, wide)",
    "y = Tile (x, times)",
    'y = Resize <mode = "linear"> (x, , , target)',
    "y = Gather <axis = -2> (x, places)",
    "y = Gather (x, minus)",
    "y = GatherElements <axis = 3> (x, square)",
    "y = GatherND (x, places)",
    "y = GatherND <batch_dims = 1> (x, places)",
    "y = ScatterND (x, places, cells)",
    "a = Shape <start = -2> (x) \n y = ConstantOfShape <value = int64[1] {7}> (a)",
    "a = Size (x) \n y = Range (one, a, three)",
]


def test_every_operator_has_a_case():
    assert {name for name in OPERATORS if not any(f"= {name} " in line for line in LINES)} == set()


@pytest.mark.parametrize("line", LINES)
def test_an_operator_gives_what_the_runtime_gives(line):
    used = {name: value for name, value in CONSTANTS.items() if name in line}
    case = graphs.make(f"g (float[2, 4, 5, 6] x) => (y) {{ {line} }}", used, {"x": (2, 4, 5, 6)}, opset=23)
    arrays = case.rows | {x.name: onnx.numpy_helper.to_array(x) for x in case.proto.graph.initializer}
    values = {name: torch.tensor(x) for name, x in arrays.items()}
    for node in onnx_ir.from_proto(case.proto).graph:
        results = bound(node, torch.tensor)(*(x and values[x.name] for x in node.inputs))
        names = [x.name for x in node.outputs]
        values |= dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))
    expected = graphs.run(onnx.shape_inference.infer_shapes(case.proto), [case.rows])[0]["y"]
    np.testing.assert_allclose(values["y"].numpy(), expected, rtol=1e-4, atol=1e-5, strict=True)


def in_torch(lab, rewrites=()):
    return Network(lab.planner.stage(Recipe(tuple(map(Rewrite, rewrites)))).model, lab.store, CPU)


def sqnr_of(network, case):
    found = {name: x.detach().numpy() for name, x in network.run(case.rows, network.graph.outputs).items()}
    return fidelity_db(graphs.run(case.proto, [case.rows]), [found])


def trainable(network, rows):
    for product in network.products.values():
        product.seen = []
    network.run(rows, ())
    return [x for product in network.products.values() for x in product.parameters()]


@pytest.mark.parametrize("case", [graphs.encoder, graphs.residual_convnet, graphs.uneven_depthwise])
def test_gradients_are_the_slopes_of_the_model_that_the_weights_are_handed_back_to(lab, case):
    lab = lab(case(8))
    network, output = in_torch(lab), lab.model.graph.outputs[0]
    parameters = trainable(network, lab.case.rows)
    assert sqnr_of(network, lab.case) > 90
    network.run(lab.case.rows, [output])[output].square().mean().backward()
    length = sum(x.grad.square().sum() for x in parameters).item() ** 0.5

    def loss_after(step):
        for parameter in parameters:
            parameter.data += step * parameter.grad / length
        arrays = {key: x for product in network.products.values() for key, x in product.arrays().items()}
        path = lab.write(Recipe((Rewrite("refit", tensors=lab.store.put(arrays)),)))
        return np.square(graphs.run(path, [lab.case.rows])[0][output]).mean()

    assert (loss_after(0.02) - loss_after(-0.04)) / 0.04 == pytest.approx(length, rel=0.02)


def test_simulated_rounding_is_that_of_the_written_file(lab):
    lab = lab(graphs.mlp())
    network = in_torch(lab)
    for product in network.products.values():
        product.rounding = LayerChoice("dynamic"), True
    written = graphs.Case(onnx.load(lab.write(lab.recipe("dynamic"))), lab.case.rows)
    assert sqnr_of(network, written) > sqnr_of(network, lab.case) + 10


def test_an_operator_that_is_lacking_is_named(lab):
    case = graphs.make("g (float[batch, 4] x) => (float[batch, 4] y) { y = Softsign (x) }", {}, {"x": (4, 4)})
    with pytest.raises(NotTrainable, match="trained through: Softsign"):
        in_torch(lab(case))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "dynamo"), [("Bert", False), ("ViT", False), ("ResNet", False), ("ViT", True)])
def test_exported_models_run(lab, tmp_path, kind, dynamo):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    sizes |= {"vocab_size": 200, "image_size": 16, "patch_size": 8, "initializer_range": 0.2}
    sizes |= {"embedding_size": 8, "hidden_sizes": [16, 16], "depths": [1, 1]}
    rows = graphs.encoder(4).rows if kind == "Bert" else {"pixel_values": torch.randn(4, 3, 16, 16).numpy()}

    class Pooled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**sizes))

        def forward(self, first, second=None):
            return self.model(**dict(zip(rows, (first, second), strict=False))).pooler_output

    axes = {key: {0: "batch"} for key in rows}
    free = {"dynamic_shapes": list(axes.values())} if dynamo else {"dynamic_axes": axes}
    example, path = tuple(torch.from_numpy(x[:2]) for x in rows.values()), tmp_path / "m.onnx"
    torch.onnx.export(Pooled().eval(), example, path, dynamo=dynamo, verbose=False, input_names=list(rows), **free)
    lab = lab(graphs.Case(onnx.load(path), rows))
    for rewrites in (), ("join_norms", "simplify_attention", "select_early"):
        assert sqnr_of(in_torch(lab, rewrites), lab.case) > 80
