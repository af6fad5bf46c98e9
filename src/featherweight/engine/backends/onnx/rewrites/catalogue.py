"""The rewrites that a plan can name."""

from __future__ import annotations

from collections.abc import Callable

from featherweight.engine.backends.onnx.edit import Editor
from featherweight.engine.backends.onnx.rewrites.attention import fuse_attention, simplify_attention
from featherweight.engine.backends.onnx.rewrites.cutting import cut, refit
from featherweight.engine.backends.onnx.rewrites.factoring import factor
from featherweight.engine.backends.onnx.rewrites.fusion import (
    fuse_gelu,
    fuse_residual_norms,
    join_hard_sigmoids,
    join_norms,
    separate_residual_norms,
)
from featherweight.engine.backends.onnx.rewrites.merging import merge_products
from featherweight.engine.backends.onnx.rewrites.rescaling import rescale_channels
from featherweight.engine.backends.onnx.rewrites.resizing import resize_image
from featherweight.engine.backends.onnx.rewrites.selection import select_early
from featherweight.engine.backends.onnx.rewrites.token_merging import merge_tokens
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.recipe import Rewrite
from featherweight.engine.core.roles import OptionalRewrite
from featherweight.engine.core.store import TensorStore

STANDARD = (
    OptionalRewrite("join_norms", "norms as single operators", removes_work=True),
    OptionalRewrite("join_hard_sigmoids", "hard sigmoids as single operators", removes_work=True),
    OptionalRewrite("simplify_attention", "attention without needless copies", removes_work=True),
    OptionalRewrite("select_early", "last layer on the selected token only", removes_work=True),
    OptionalRewrite("merge_products", "products of one input merged", removes_work=False),
    OptionalRewrite("separate_residual_norms", "residuals kept apart from norms", removes_work=False),
)
RUNTIME_SPECIFIC = (
    OptionalRewrite("fuse_attention", "fused attention", removes_work=False),
    OptionalRewrite("fuse_residual_norms", "fused residual and norm", removes_work=False),
    OptionalRewrite("fuse_gelu", "fused GELU", removes_work=False),
)
_PLAIN: dict[str, Callable[[Editor], bool]] = {
    "join_norms": join_norms,
    "join_hard_sigmoids": join_hard_sigmoids,
    "simplify_attention": simplify_attention,
    "select_early": select_early,
    "fuse_attention": fuse_attention,
    "fuse_residual_norms": fuse_residual_norms,
    "separate_residual_norms": separate_residual_norms,
    "fuse_gelu": fuse_gelu,
}
_COMPUTED = {
    "rescale_channels": rescale_channels,
    "cut": cut,
    "refit": refit,
    "factor": factor,
    "merge_tokens": merge_tokens,
    "resize_image": resize_image,
}
# After these, a model need not be traced again.
KEEP_SHAPES = frozenset({"refit"})


def apply_rewrite(editor: Editor, rewrite: Rewrite, store: TensorStore) -> bool:
    """Returns whether it changed anything."""
    if rewrite.name in _COMPUTED and rewrite.tensors:
        return _COMPUTED[rewrite.name](editor, store.get(rewrite.tensors))
    if rewrite.name == "merge_products":
        return merge_products(editor, rewrite.layers)
    if rewrite.name not in _PLAIN:
        raise InputError(f"The plan names the rewrite {rewrite.name!r}, which this release does not have.")
    return _PLAIN[rewrite.name](editor)
