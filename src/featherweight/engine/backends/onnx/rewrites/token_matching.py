"""Writes the operators that choose which tokens stay, and average each of the others into the one most like it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import Editor
from featherweight.engine.backends.onnx.rewrites.attention import Attention, additive_mask
from featherweight.engine.backends.onnx.tracing import traced

_FLOAT, _INTEGER = ir.DataType.FLOAT, ir.DataType.INT64
# A score that is lowered by more than the first counts as masked, and the second masks one.
_HIDDEN, _MASKED = -1000, -1e9
# Similarities lie between -1 and 1, so taking this off rules a pair out.
_FAR = 4
# So that even a token's exact copy is worth more than padding.
_LEAST_NOVELTY = 1e-3
# Tokens are compared on about this many sums of their channels, which is nearly as good as on all, and quicker.
_COMPARED = 192


@dataclass(frozen=True, eq=False)
class Tokens:
    """The tokens that some tensors have. The first is always the model's own first token."""

    editor: Editor
    original: ir.Value
    """A tensor that has them all."""
    sizes: ir.Value
    """[batch, 1, token]: how many of the original's tokens each stands for. Padding has none."""
    padded: bool
    members: tuple[ir.Value, ...] = ()
    """For each merge so far, [batch, token after, token before]: 1 where one went into the other."""

    @classmethod
    def of(cls, editor: Editor, stream: ir.Value, attention: Attention) -> Tokens:
        shape = editor.add("Shape", stream)
        batch, count = (editor.add("Gather", shape, editor.integers([axis])) for axis in (0, 1))
        sizes = _number(editor, 1)
        if (mask := additive_mask(editor, attention)) is not None:
            mask = editor.add("Expand", mask, editor.integers([1] * 4))
            row = editor.add("Gather", mask, editor.integers(0), axis=2)
            sizes = _where(editor, "Greater", row, _number(editor, _HIDDEN))
        sizes = editor.add("Expand", sizes, editor.add("Concat", batch, editor.integers([1]), count, axis=0))
        return cls(editor, stream, sizes, mask is not None)

    @cached_property
    def bias(self) -> ir.Value:
        """[batch, 1, token]. Added to an attention's scores, it gives a token the share of all those in it."""
        editor = self.editor
        is_real = editor.add("Greater", self.sizes, _number(editor, 0))
        return editor.add("Where", is_real, editor.add("Log", self.sizes), _number(editor, _MASKED))

    @cached_property
    def mask(self) -> ir.Value:
        return self.editor.add("Unsqueeze", self.bias, self.editor.integers([1]))

    def restored(self, value: ir.Value) -> ir.Value:
        """With every one of the original's tokens, each as the token that it went into."""
        for members in reversed(self.members):
            value = self.editor.add("MatMul", _turned(self.editor, members), value)
        return value

    def merged(
        self, stream: ir.Value, attention: Attention, share: ir.Value, *, reads_first: bool
    ) -> tuple[ir.Value, Tokens]:
        """Keeps `share` of the original's tokens. Each is the mean of those in it, at their mean length."""
        editor, add, channels = self.editor, self.editor.add, (traced(stream) or (1,))[-1]
        folds = max(x for x in range(1, max(channels // _COMPARED, 1) + 1) if channels % x == 0)
        brief = _sum(editor, add("Reshape", stream, editor.integers([0, 0, folds, -1])), axis=2, keep=False)
        lengths = _lengths(editor, brief)
        importance = self._importance(attention, reads_first)
        members = self._members(add("Div", brief, lengths), channels // folds, importance, share)
        weights = add("Mul", members, self.sizes)
        sizes = _sum(editor, weights, axis=2)
        weights = add("Div", weights, add("Max", sizes, _number(editor, 1)))
        stretch = add("Div", add("MatMul", weights, lengths), _lengths(editor, add("MatMul", weights, brief)))
        fewer = Tokens(editor, self.original, _turned(editor, sizes), self.padded, (*self.members, members))
        return add("MatMul", add("Mul", weights, stretch), stream), fewer

    def _members(self, directions: ir.Value, channels: int, importance: ir.Value, share: ir.Value) -> ir.Value:
        """Those stay that are important, and unlike any that is more so. Each token joins the one most like it."""
        editor, add, zero = self.editor, self.editor.add, self.editor.integers(0)
        across, total = _turned(editor, directions), _token_count(editor, directions)
        is_first = add("Equal", _count_to(editor, total), zero)
        # The first outranks none, since none can go into it. Places are compared, and not values, which can tie.
        importance = add("Where", is_first, _number(editor, 0), importance)
        standing = _top(editor, add("Sub", zero, _top(editor, importance, total)), total)
        outranks = _where(editor, "Greater", standing, _turned(editor, standing))
        nearest = _largest(editor, add("Mul", outranks, add("MatMul", directions, across)), axis=1)
        novelty = add("Max", add("Sub", _number(editor, 1), nearest), _number(editor, _LEAST_NOVELTY))
        worth = add("Where", is_first, _number(editor, -_MASKED), add("Mul", importance, novelty))

        count = add(
            "Cast", _kept(editor, add("Cast", _token_count(editor, self.original), to=_FLOAT), share), to=_INTEGER
        )
        places = add("Expand", _turned(editor, _top(editor, worth, count)), editor.integers([1, 1, channels]))
        alike = add("MatMul", add("GatherElements", directions, places, axis=1), across)
        ranks = add("Unsqueeze", _count_to(editor, count), editor.integers([1]))
        alike = add("Sub", alike, add("Mul", self._barred(ranks, share), _number(editor, _FAR)))
        return _where(editor, "Equal", ranks, add("Where", is_first, zero, add("ArgMax", alike, axis=1)))

    def _importance(self, attention: Attention, reads_first: bool) -> ir.Value:
        """[batch, 1, token]: the attention that it gets from the first token or the mean one, and its size."""
        editor, add = self.editor, self.editor.add
        portions = add("Div", self.sizes, add("Max", _sum(editor, self.sizes, axis=2), _number(editor, 1)))
        if reads_first:
            query = add("Gather", attention.query, editor.integers([0]), axis=1)
        else:
            query = add("MatMul", portions, attention.query)
        products = add("Mul", attention.key, add("Mul", query, _number(editor, attention.scale)))
        by_head = add("Reshape", products, editor.integers([0, 0, attention.heads, attention.head_size]))
        scores = _turned(editor, _sum(editor, by_head, axis=3, keep=False))
        shares = _sum(editor, add("Softmax", add("Add", scores, self.bias), axis=-1), axis=1)
        return add("Add", shares, add("Mul", portions, _number(editor, attention.heads)))

    def _barred(self, ranks: ir.Value, share: ir.Value) -> ir.Value:
        """1 for the places that take no token: the first, and those beyond a row's share of its own real tokens."""
        editor = self.editor
        barred = editor.add("Equal", ranks, editor.integers(0))
        if self.padded:
            allowed = _kept(editor, _sum(editor, self.sizes, axis=2), share)
            barred = editor.add(
                "Or", barred, editor.add("GreaterOrEqual", editor.add("Cast", ranks, to=_FLOAT), allowed)
            )
        return editor.add("Cast", barred, to=_FLOAT)


def _lengths(editor: Editor, vectors: ir.Value) -> ir.Value:
    squares = _sum(editor, editor.add("Mul", vectors, vectors), axis=2)
    return editor.add("Sqrt", editor.add("Add", squares, _number(editor, 1e-12)))


def _kept(editor: Editor, count: ir.Value, share: ir.Value) -> ir.Value:
    """The first token, and that share of the others, rounded up. The margin keeps a whole number whole."""
    others = editor.add("Mul", editor.add("Sub", count, _number(editor, 1)), share)
    return editor.add("Ceil", editor.add("Add", others, _number(editor, 0.995)))


def _top(editor: Editor, values: ir.Value, count: ir.Value) -> ir.Value:
    """The places of the largest, from the largest down."""
    count = editor.add("Unsqueeze", count, editor.integers([0]))
    return editor.node("TopK", values, count, outputs=2, axis=-1).outputs[1]


def _token_count(editor: Editor, value: ir.Value) -> ir.Value:
    return editor.add("Gather", editor.add("Shape", value), editor.integers(1))


def _count_to(editor: Editor, count: ir.Value) -> ir.Value:
    return editor.add("Range", editor.integers(0), count, editor.integers(1))


def _where(editor: Editor, comparison: str, left: ir.Value, right: ir.Value) -> ir.Value:
    return editor.add("Cast", editor.add(comparison, left, right), to=_FLOAT)


def _sum(editor: Editor, value: ir.Value, axis: int, *, keep: bool = True) -> ir.Value:
    return editor.add("ReduceSum", value, editor.integers([axis]), keepdims=int(keep))


def _largest(editor: Editor, value: ir.Value, axis: int) -> ir.Value:
    if editor.opset < 18:
        return editor.add("ReduceMax", value, axes=[axis])
    return editor.add("ReduceMax", value, editor.integers([axis]))


def _turned(editor: Editor, value: ir.Value) -> ir.Value:
    return editor.add("Transpose", value, perm=[0, 2, 1])


def _number(editor: Editor, number: float) -> ir.Value:
    return editor.constant(number, dtype=np.float32)
