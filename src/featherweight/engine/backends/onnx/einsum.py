"""Works out the transposes and reshapes that make an Einsum of data and weights a matrix product."""

from __future__ import annotations

import math
from dataclasses import dataclass

import onnx_ir as ir

from featherweight.engine.backends.onnx.edit import attribute, constant_shape, is_constant, operand
from featherweight.engine.backends.onnx.ranks import rank_of

# Labels for the axes that an ellipsis stands for. An equation's own are letters.
_UNNAMED = "0123456789"


@dataclass(frozen=True)
class Contraction:
    """The weights and the source are transposed and then reshaped, and the result reshaped and then transposed.

    In the shapes of the source and the result a zero keeps an axis, and an empty shape needs no reshaping.
    """

    source: ir.Value
    source_order: tuple[int, ...]
    source_shape: tuple[int, ...]
    weights: ir.Value
    weight_order: tuple[int, ...]
    weight_shape: tuple[int, ...]
    result_shape: tuple[int, ...]
    result_order: tuple[int, ...]


def parse_contraction(node: ir.Node) -> Contraction | None:
    """None for what is no matrix product: a diagonal, a sum over one operand alone, or an elementwise product."""
    if len(node.inputs) != 2 or (labels := _labels(node)) is None:
        return None
    side = int(is_constant(node.inputs[0]))
    source, weights = operand(node, side), operand(node, 1 - side)
    given, held, result = labels[side], labels[1 - side], labels[2]
    if any(len(set(term)) < len(term) for term in labels) or (set(given) ^ set(held)) - set(result):
        return None
    sizes = dict(zip(held, constant_shape(weights) or (), strict=True))
    stacked = [x for x in given if x in held and x in result]
    summed = [x for x in given if x not in result]
    rows, columns = [x for x in given if x not in held], [x for x in held if x not in given]
    known = dict(zip(given, source.shape or (), strict=False))
    broadcasts = any(isinstance(known.get(x), int) and known[x] != sizes[x] for x in summed)
    if not summed or broadcasts or (not rows and not stacked and not columns):
        return None
    depth, width = (math.prod(sizes[x] for x in group) for group in (summed, columns))
    kept = (0,) * len(stacked + rows)
    # A stack of matrices needs an axis of rows between the stack's axes and the summed one.
    filler = (1,) if stacked and not rows else ()
    stack = (*(sizes[x] for x in stacked), *(1,) * (len(rows) - 1)) if stacked else ()
    return Contraction(
        source,
        tuple(map(given.index, stacked + rows + summed)),
        (*kept, *filler, depth) if filler or len(summed) > 1 else (),
        weights,
        tuple(map(held.index, stacked + summed + columns)),
        (*stack, depth, width),
        (*kept, *(sizes[x] for x in columns)) if filler or len(columns) != 1 else (),
        tuple(map((stacked + rows + columns).index, result)),
    )


def _labels(node: ir.Node) -> tuple[str, str, str] | None:
    """One for each axis of the two operands and of the result. None if an ellipsis hides an unknown number."""
    operands, arrow, result = attribute(node, "equation").replace(" ", "").partition("->")
    terms, hidden = operands.split(","), 0
    if not arrow:
        result = "..." + "".join(sorted(x for x in operands if x.isalpha() and operands.count(x) == 1))
    for index, term in enumerate(terms):
        if "..." in term:
            if (rank := rank_of(operand(node, index))) is None or (count := rank - len(term) + 3) > len(_UNNAMED):
                return None
            terms[index], hidden = term.replace("...", _UNNAMED[:count][::-1]), max(hidden, count)
    return terms[0], terms[1], result.replace("...", _UNNAMED[:hidden][::-1])
