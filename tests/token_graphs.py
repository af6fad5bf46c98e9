"""Encoders of several blocks, for merging tokens."""

import numpy as np

from tests import graphs

ENDS = {
    "first": "token = Gather <axis = 1> (out, first) \n y = MatMul (token, head)",
    "sliced": "one = Slice (out, start, axis1, axis1) \n token = Flatten (one) \n y = MatMul (token, head)",
    "mean": """column = Unsqueeze (attention_mask, last) \n size = Shape (out) \n wide = Expand (column, size)
        counted = Cast <to = 1> (wide) \n weighed = Mul (out, counted)
        total = ReduceSum <keepdims = 0> (weighed, axis1) \n count = ReduceSum <keepdims = 0> (counted, axis1)
        y = Div (total, count)""",
    "each": "y = MatMul (out, head)",
    "each_flat": "scores = MatMul (out, head) \n y = ReduceSum <keepdims = 0> (scores, last)",
}
_MASKS = {
    "padding": "keep = Unsqueeze (real, middle)",
    "causal": "keys = Unsqueeze (real, middle) \n keep = And (keys, triangle)",
}
_BLOCK = """
    n# = LayerNormalization (x#, gain)
    q# = MatMul (n#, wq#) \n qs# = Reshape (q#, by_head) \n qt# = Transpose <perm = [0, 2, 1, 3]> (qs#)
    k# = MatMul (n#, wk#) \n ks# = Reshape (k#, by_head) \n kt# = Transpose <perm = [0, 2, 3, 1]> (ks#)
    v# = MatMul (n#, wv#) \n vs# = Reshape (v#, by_head) \n vt# = Transpose <perm = [0, 2, 1, 3]> (vs#)
    scores# = MatMul (qt#, kt#) \n scaled# = Mul (scores#, scale) \n masked# = Where (keep, scaled#, lowest)
    shares# = Softmax (masked#) \n mixed# = MatMul (shares#, vt#)
    back# = Transpose <perm = [0, 2, 1, 3]> (mixed#) \n context# = Reshape (back#, whole)
    attended# = MatMul (context#, wo#) \n r# = Add (attended#, x#)
    m# = LayerNormalization (r#, gain)
    up# = MatMul (m#, w1#) \n active# = Relu (up#) \n down# = MatMul (active#, w2#) \n x@ = Add (down#, r#)
"""


def stack(rows=48, end="first", mask="padding", words=4, tokens=21, blocks=3, width=32, opset=18):
    """It knows no positions, so the repeats among a text's few `words` merge for nothing. Its length is baked in."""
    body = "".join(_BLOCK.replace("#", str(index)).replace("@", str(index + 1)) for index in range(blocks))
    shape = {"each": f"batch, {tokens}, 4", "each_flat": f"batch, {tokens}", "mean": f"batch, {width}"}.get(
        end, "batch, 4"
    )
    inputs = f"int64[batch, {tokens}] input_ids, int64[batch, {tokens}] attention_mask"
    text = f"""g ({inputs}) => (float[{shape}] y) {{
        x0 = Gather (table, input_ids) \n real = Cast <to = 9> (attention_mask) \n {_MASKS[mask]}
        {body}
        out = LayerNormalization (x{blocks}, gain)
        {ENDS[end]}
    }}"""
    rng = np.random.default_rng(1)
    sizes = dict.fromkeys(("wq", "wk", "wv", "wo"), (width, width)) | {
        "w1": (width, 2 * width),
        "w2": (2 * width, width),
    }
    constants = {f"{name}{index}": size for index in range(blocks) for name, size in sizes.items()}
    constants |= {"table": rng.normal(size=(200, width)), "gain": np.ones(width), "head": (width, 4), "lowest": -1e9}
    constants |= {"by_head": [-1, tokens, 4, width // 4], "whole": [-1, tokens, width], "scale": (width / 4) ** -0.5}
    constants |= {"first": 0, "start": [0], "axis1": [1], "last": [-1], "middle": [1, 2]}
    constants |= {"triangle": np.tri(tokens, dtype=bool)}
    real = np.arange(tokens) < rng.integers(tokens * 2 // 3, tokens + 1, (rows, 1))
    ids = np.take_along_axis(rng.integers(2, 200, (rows, words)), rng.integers(0, words, (rows, tokens)), 1)
    ids[:, 0] = 1
    return graphs.make(text, constants, {"input_ids": ids * real, "attention_mask": real * 1}, opset)
