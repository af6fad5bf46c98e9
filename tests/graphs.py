"""Small ONNX models, written in ONNX's text syntax, each with rows to run it on."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime as ort
from onnx import numpy_helper, parser

from featherweight.engine.data.metrics import fidelity_db


@dataclass
class Case:
    proto: onnx.ModelProto
    rows: dict[str, np.ndarray]

    def save(self, folder, name="model.onnx"):
        folder.mkdir(parents=True, exist_ok=True)
        onnx.save(self.proto, folder / name)
        return folder / name

    def batches(self, size=1):
        count = len(next(iter(self.rows.values())))
        return [{name: x[start : start + size] for name, x in self.rows.items()} for start in range(0, count, size)]

    def sqnr_of(self, model, size=1):
        """Of another model against this one, in plain ONNX Runtime with its default optimizations."""
        return fidelity_db(run(self.proto, self.batches(size)), run(model, self.batches(size)))


def run(model, batches):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, options)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(None, batch), strict=True)) for batch in batches]


def operators(model):
    proto = model if isinstance(model, onnx.ModelProto) else onnx.load(model, load_external_data=False)
    return [node.op_type for node in proto.graph.node]


def make(text, constants, rows, opset=18, seed=0):
    """A tuple among the constants or the rows is the shape of random values. Nodes are named after their outputs."""
    rng = np.random.default_rng(seed)

    def values(given, std=1.0):
        array = rng.normal(0, std, given) if isinstance(given, tuple) else np.asarray(given)
        return array.astype(np.float32) if array.dtype == np.float64 else array

    proto = parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]> {text}')
    for name, given in constants.items():
        fan_in = (
            100
            if not isinstance(given, tuple) or len(given) < 2
            else np.prod(given[1:])
            if len(given) > 2
            else given[0]
        )
        proto.graph.initializer.append(numpy_helper.from_array(values(given, fan_in**-0.5), name))
    for node in proto.graph.node:
        node.name = next(name for name in node.output if name)
    return Case(proto, {name: values(given) for name, given in rows.items()})


def mlp(rows=64, seed=0, width=64, shape="batch"):
    text = f"""g (float[{shape}, 32] x) => (float[{shape}, 8] y) {{
        first = Gemm <transB = 1> (x, w1, b1)
        hidden = Relu (first)
        second = MatMul (hidden, w2)
        biased = Add (second, b2)
        active = Tanh (biased)
        y = Gemm (active, w3, b3)
    }}"""
    constants = {"w1": (width, 32), "b1": (width,), "w2": (width, width), "b2": (width,), "w3": (width, 8), "b3": (8,)}
    return make(text, constants, {"x": (rows, 32)}, seed=seed)


def residual_convnet(rows=48):
    text = """g (float[batch, 3, 12, 12] x) => (float[batch, 10] y) {
        stem = Conv <pads = [1, 1, 1, 1]> (x, w0)
        normed = BatchNormalization (stem, gain, shift, mean, variance)
        active = Relu (normed)
        pooled = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (active)
        inner = Conv <pads = [1, 1, 1, 1]> (pooled, w1, b1)
        clipped = Clip (inner, zero, six)
        dropped = Dropout (clipped)
        outer = Conv <pads = [1, 1, 1, 1]> (dropped, w2, b2)
        total = Add (outer, pooled)
        block = Relu (total)
        left = Conv (block, w3)
        joined = Concat <axis = 1> (left, block)
        last = Conv (joined, w4, b4)
        averaged = ReduceMean <keepdims = 0> (last, space)
        y = Gemm (averaged, w5, b5)
    }"""
    spread = np.linspace(0.5, 2, 16)
    constants = {"w0": (16, 3, 3, 3), "gain": spread, "shift": (16,), "mean": (16,), "variance": spread[::-1]}
    constants |= {"w1": (16, 16, 3, 3), "b1": (16,), "zero": 0.0, "six": 6.0, "w2": (16, 16, 3, 3), "b2": (16,)}
    constants |= {"w3": (16, 16, 1, 1), "w4": (32, 32, 1, 1), "b4": (32,), "space": [2, 3], "w5": (32, 10), "b5": (10,)}
    return make(text, constants, {"x": (rows, 3, 12, 12)})


MASKS = {
    "none": "masked = Identity (scaled)",
    "added": "offsets = Where (keep, zero, lowest) \n masked = Add (scaled, offsets)",
    "filled": "masked = Where (keep, scaled, lowest)",
    "infinite": "offsets = Where (keep, zero, minus_infinity) \n masked = Add (offsets, scaled)",
}


def encoder(rows=48, mask="added", select="token = Gather <axis = 1> (out, first)", key_order="0, 2, 3, 1"):
    """One transformer block as older exporters spell it, and a classifier on one token."""
    text = f"""g (int64[batch, tokens] input_ids, int64[batch, tokens] attention_mask) => (float[batch, 4] logits) {{
        embedded = Gather (table, input_ids)
        real = Cast <to = 9> (attention_mask)
        keep = Unsqueeze (real, middle)
        q = MatMul (embedded, wq)
        qb = Add (q, bq)
        qs = Reshape (qb, by_head)
        qt = Transpose <perm = [0, 2, 1, 3]> (qs)
        k = MatMul (embedded, wk)
        ks = Reshape (k, by_head)
        kt = Transpose <perm = [{key_order}]> (ks)
        v = MatMul (embedded, wv)
        vb = Add (bv, v)
        vs = Reshape (vb, by_head)
        vt = Transpose <perm = [0, 2, 1, 3]> (vs)
        scores = MatMul (qt, kt)
        scaled = Div (scores, root)
        {MASKS[mask]}
        shares = Softmax (masked)
        undefined = IsNaN (shares)
        safe = Where (undefined, zero, shares)
        mixed = MatMul (safe, vt)
        back = Transpose <perm = [0, 2, 1, 3]> (mixed)
        context = Reshape (back, whole)
        attended = MatMul (context, wo)
        residual = Add (attended, embedded)
        mean = ReduceMean (residual, last)
        centred = Sub (residual, mean)
        squared = Pow (centred, two)
        variance = ReduceMean (squared, last)
        padded = Add (variance, epsilon)
        deviation = Sqrt (padded)
        unit = Div (centred, deviation)
        gained = Mul (unit, gain)
        normed = Add (gained, shift)
        up = MatMul (normed, w1)
        upb = Add (up, b1)
        shrunk = Div (upb, root2)
        curve = Erf (shrunk)
        gate = Add (curve, one)
        gated = Mul (upb, gate)
        gelu = Mul (gated, half)
        down = MatMul (gelu, w2)
        total = Add (down, normed)
        out = LayerNormalization (total, gain, shift)
        {select}
        logits = Gemm (token, w3, b3)
    }}"""
    rng = np.random.default_rng(1)
    constants = dict.fromkeys(("wq", "wk", "wv", "wo"), (32, 32)) | {"bq": (32,), "bv": (32,), "shift": (32,)}
    constants |= {"table": rng.normal(size=(200, 32)), "gain": rng.uniform(0.5, 2, 32), "w1": (32, 64), "b1": (64,)}
    constants |= {"w2": (64, 32), "w3": (32, 4), "b3": (4,), "middle": [1, 2], "by_head": [0, 0, 4, 8], "last": [-1]}
    constants |= {
        "whole": [0, 0, 32],
        "root": 8**0.5,
        "root2": 2**0.5,
        "zero": 0.0,
        "one": 1.0,
        "two": 2.0,
        "half": 0.5,
    }
    constants |= {"lowest": -1e9, "minus_infinity": -np.inf, "epsilon": 1e-5, "first": 0, "final": -1, "axis1": [1]}
    constants |= {"at2": [2], "at3": [3]}
    real = np.arange(12) < rng.integers(4, 11, (rows, 1))
    return make(text, constants, {"input_ids": rng.integers(1, 200, (rows, 12)) * real, "attention_mask": real * 1})


def outlier_channels(rows=64):
    """Two channels leave a norm far larger than the rest, and the next layer's weights undo that."""
    text = """g (float[batch, 6, 64] x) => (float[batch, 6, 16] y) {
        first = MatMul (x, w1)
        normed = LayerNormalization (first, gain, shift)
        fragile = MatMul (normed, w2)
        active = Tanh (fragile)
        y = MatMul (active, w3)
    }"""
    gain = np.where(np.arange(64) % 40 == 3, 200.0, 1.0)
    undone = np.random.default_rng(2).normal(0, 1 / 8, (64, 64)) / gain[:, None]
    return make(
        text, {"w1": (64, 64), "gain": gain, "shift": (64,), "w2": undone, "w3": (64, 16)}, {"x": (rows, 6, 64)}
    )


def uneven_depthwise(rows=48):
    """A depthwise layer's channels span a wide range of sizes, which the next layer undoes."""
    text = """g (float[batch, 16, 6, 6] x) => (float[batch, 16, 6, 6] y) {
        depthwise = Conv <group = 16, pads = [1, 1, 1, 1]> (x, w1)
        active = Relu (depthwise)
        y = Conv (active, w2, b2)
    }"""
    rng, gains = np.random.default_rng(3), np.geomspace(0.02, 20, 16)
    first = rng.normal(size=(16, 1, 3, 3)) * gains[:, None, None, None]
    second = rng.normal(size=(16, 16, 1, 1)) / gains[:, None, None]
    return make(text, {"w1": first, "w2": second, "b2": (16,)}, {"x": (rows, 16, 6, 6)})


def changed(case, change, *names):
    for tensor in case.proto.graph.initializer:
        if tensor.name in names:
            tensor.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(tensor)), tensor.name))
    return case


def twice(case, axis, *names):
    """The second half along the axis repeats the first."""
    return changed(case, lambda x: np.concatenate([np.split(x, 2, axis)[0]] * 2, axis), *names)


def redundant_encoder(rows=400, **options):
    return twice(encoder(rows, **options), -1, "wq", "bq", "wk", "wv", "bv", "w1", "b1")
