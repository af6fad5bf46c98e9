"""The rewrites that a plan can name."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Exact:
    """A rewrite that keeps the outputs. Its function says whether it changed anything."""

    apply: Callable[..., bool]
    description: str
    removes_work: bool = False
    is_standard: bool = True


# In the order in which the search tries them.
EXACT = {
    "join_norms": Exact(join_norms, "norms as single operators", removes_work=True),
    "join_hard_sigmoids": Exact(join_hard_sigmoids, "hard sigmoids as single operators", removes_work=True),
    "simplify_attention": Exact(simplify_attention, "attention without needless copies", removes_work=True),
    "select_early": Exact(select_early, "last layer on the selected token only", removes_work=True),
    "merge_products": Exact(merge_products, "products of one input merged"),
    "separate_residual_norms": Exact(separate_residual_norms, "residuals kept apart from norms"),
    "fuse_attention": Exact(fuse_attention, "fused attention", is_standard=False),
    "fuse_residual_norms": Exact(fuse_residual_norms, "fused residual and norm", is_standard=False),
    "fuse_gelu": Exact(fuse_gelu, "fused GELU", is_standard=False),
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


def optional_rewrites(*, standard_ops: bool) -> list[OptionalRewrite]:
    allowed = {name: x for name, x in EXACT.items() if x.is_standard or not standard_ops}
    return [OptionalRewrite(name, x.description, x.removes_work) for name, x in allowed.items()]


def is_standard(rewrite: Rewrite) -> bool:
    return rewrite.name not in EXACT or EXACT[rewrite.name].is_standard


def apply_rewrite(editor: Editor, rewrite: Rewrite, store: TensorStore) -> bool:
    """Returns whether it changed anything."""
    if rewrite.name in _COMPUTED and rewrite.tensors:
        return _COMPUTED[rewrite.name](editor, store.get(rewrite.tensors))
    if rewrite.name == "merge_products":
        return merge_products(editor, rewrite.layers)
    if rewrite.name not in EXACT:
        raise InputError(f"The plan names the rewrite {rewrite.name!r}, which this release does not have.")
    return EXACT[rewrite.name].apply(editor)
