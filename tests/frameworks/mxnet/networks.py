"""Small MXNet models, each awkward in its own way, and what runs them without the product's help."""

import json
from pathlib import Path

import numpy as np

from featherweight.engine.backends.mxnet.library import mx

ROOT = Path(__file__).parents[3]
S, nn = mx.sym, mx.gluon.nn


def conv(x, name, width=16, kernel=(3, 3), **options):
    return S.Convolution(x, kernel=kernel, pad=tuple(k // 2 for k in kernel), num_filter=width, name=name, **options)


def normed(x, name, **options):
    return S.BatchNorm(conv(x, name, no_bias=True, **options), fix_gamma=False, name=f"{name}_bn")


def relu(x):
    return S.Activation(x, act_type="relu")


def dense(x, name, width=10, **options):
    return S.FullyConnected(x, num_hidden=width, name=name, **options)


def projected_shortcut(x):
    """The addend is signed, and the sum's ReLU is not."""
    x = relu(normed(x, "stem"))
    return conv(relu(normed(x, "main") + normed(x, "shortcut", kernel=(1, 1))), "tail")


def shortcut_without_biases(x):
    x = relu(conv(x, "stem"))
    return conv(relu(conv(x, "shortcut", kernel=(1, 1), no_bias=True) + conv(x, "main", no_bias=True)), "tail")


def shared_signed_addend(x):
    x = normed(x, "stem")
    return conv(relu(normed(relu(normed(x, "inner")), "main") + x), "tail")


def unsigned_addend_signed_sum(x):
    x = relu(normed(x, "stem"))
    return conv(x + normed(x, "main"), "tail")


def input_as_addend(x):
    return conv(relu(conv(x, "main", 3) + x), "tail")


def inverted_residual(x):
    x = normed(x, "stem")
    wide = S.clip(4 * S.clip(normed(x, "expand", width=32, kernel=(1, 1)), 0, 0.5), 0, 6)
    wide = S.clip(normed(wide, "depthwise", width=32, num_group=32), 0, 1)
    return conv(S.clip(normed(wide, "project", kernel=(1, 1)) + x, 0, 1), "tail")


def leaky_residual(x):
    x = S.LeakyReLU(normed(x, "stem"), slope=0.1)
    return conv(S.LeakyReLU(normed(x, "main"), slope=0.1) + x, "tail")


def branches(x):
    """Joins a signed tensor with an unsigned one, and pools in every way."""
    x = S.Pooling(relu(conv(x, "stem")), kernel=(3, 3), stride=(2, 2), pool_type="max", pooling_convention="full")
    pooled = S.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type="avg")
    x = relu(S.concat(conv(x, "left", num_group=2), relu(conv(pooled, "right")), pooled))
    x = S.Pooling(S.Dropout(relu(conv(x, "joined"))), kernel=(1, 1), global_pool=True, pool_type="avg")
    return dense(x, "head")


def pre_activation(x):
    x = conv(x, "stem")
    return conv(relu(S.BatchNorm(conv(relu(S.BatchNorm(x, name="first")), "main") + x, name="second")), "tail")


def perceptron(x):
    """Dense layers on an image, on vectors and on sequences, and a loss layer with a label."""
    x = dense(relu(dense(relu(conv(x, "stem", 4)), "first", 64)), "second", 64)
    x = dense(S.reshape(relu(dense(x, "third", 64, no_bias=True)), (0, 4, 16)), "steps", 8, flatten=False)
    return S.SoftmaxOutput(dense(S.tanh(x), "head"), name="softmax")


def tied(x):
    """Two layers with one weight, and two outputs of which one is read again."""
    weight, x = S.var("tied_weight"), relu(conv(x, "stem"))
    first = relu(normed(x, "first", weight=weight))
    return S.Group([S.reshape(conv(first, "second", weight=weight), (0, -1)), first])


def other_ranks(x):
    volume = relu(conv(relu(conv(S.reshape(x, (0, 0, 2, -1, 8)), "cube", kernel=(3, 3, 3))), "deep", kernel=(1, 3, 3)))
    return conv(S.reshape(volume, (0, 0, -1)), "line", kernel=(3,))


SHAPES = [
    projected_shortcut,
    shortcut_without_biases,
    shared_signed_addend,
    unsigned_addend_signed_sum,
    input_as_addend,
    inverted_residual,
    leaky_residual,
    branches,
    pre_activation,
    perceptron,
    tied,
    other_ranks,
]


def images(seed, rows=8):
    return np.random.default_rng(seed).normal(size=(rows, 3, 8, 8)).astype(np.float32)


def values_for(name, shape, rng):
    if name.endswith("weight"):
        return rng.normal(size=shape) * np.sqrt(2 / np.prod(shape[1:]))
    return rng.uniform(0.5, 1.5, shape) if name.endswith(("gamma", "var")) else rng.normal(0, 0.2, shape)


def triple(shape, seed=0):
    with mx.name.NameManager():
        symbol = shape(S.var("data"))
    rng, (args, _, auxs) = np.random.default_rng(seed), symbol.infer_shape(data=images(0).shape)
    parts = zip(symbol.list_arguments(), args, strict=True), zip(symbol.list_auxiliary_states(), auxs, strict=True)
    return symbol, *(
        {name: mx.nd.array(values_for(name, size, rng)) for name, size in part if name not in ("data", "softmax_label")}
        for part in parts
    )


class Residual(nn.HybridBlock):
    def __init__(self, prefix="net_"):
        super().__init__(prefix=prefix)
        with self.name_scope():
            self.stem, self.main, self.shortcut = (
                nn.Conv2D(16, size, padding=size // 2, use_bias=False) for size in (3, 3, 1)
            )
            self.first, self.second, self.third = nn.BatchNorm(), nn.BatchNorm(), nn.BatchNorm()
            self.pool, self.head = nn.MaxPool2D(), nn.Dense(10)

    def hybrid_forward(self, F, x):
        x = F.relu(self.first(self.stem(x)))
        return self.head(self.pool(F.relu(self.second(self.main(x)) + self.third(self.shortcut(x)))))


def filled(block, *inputs):
    block.initialize()
    block(*map(mx.nd.array, inputs or [images(0)]))
    rng = np.random.default_rng(0)
    for name, parameter in block.collect_params().items():
        parameter.set_data(mx.nd.array(values_for(name, parameter.shape, rng)))
    return block


def answers(model, rows):
    """A triple goes through MXNet's Module, as its users run it."""
    if isinstance(model, mx.gluon.Block):
        return [model(mx.nd.array(rows)).asnumpy()]
    symbol, args, auxs = model
    labels = [(name, (len(rows),)) for name in symbol.list_arguments() if name.endswith("_label")]
    module = mx.mod.Module(symbol, label_names=[name for name, _ in labels])
    module.bind([("data", rows.shape)], labels or None, for_training=False)
    module.set_params(args, auxs)
    module.forward(mx.io.DataBatch([mx.nd.array(rows)]), is_train=False)
    return [output.asnumpy() for output in module.get_outputs()]


def exact(model, rows):
    """A triple's outputs with no fusion, in which MXNet has faults of its own."""
    symbol, args, auxs = model
    values = {"data": mx.nd.array(rows), "softmax_label": mx.nd.zeros(len(rows)), **args, **auxs}
    outputs = mx.nd.CachedOp(symbol)(*(values[name] for name in symbol.list_inputs()))
    return [output.asnumpy() for output in (outputs if isinstance(outputs, list) else [outputs])]


def sqnr(expected, found):
    """Of the worst output."""
    pairs = zip(expected, found, strict=True)
    return min(
        10 * np.log10(np.sum(a.astype(float) ** 2) / (np.sum((a - b) ** 2, dtype=float) + 1e-30)) for a, b in pairs
    )


def operators(model):
    symbol = model._cached_graph[1] if isinstance(model, mx.gluon.Block) else model[0]
    return [node for node in json.loads(symbol.tojson())["nodes"] if node["op"] != "null"]


def integer_layers(model):
    kernels = [node for node in operators(model) if node.get("attrs", {}).get("quantized") == "true"]
    return [next(x["name"] for x in node["subgraphs"][0]["nodes"] if x["op"] != "null") for node in kernels]
