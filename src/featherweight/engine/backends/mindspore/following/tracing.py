"""Follows `construct` through nested cells. A cell that cannot be followed becomes one call."""

from __future__ import annotations

import inspect
from typing import Any

from mindspore import nn

from featherweight.engine.backends.mindspore.following.program import Program, Ref, Step, Syntax, leaves, mapped
from featherweight.engine.backends.mindspore.following.symbols import Symbol, Unfollowable
from featherweight.engine.backends.mindspore.following.views import Viewer, is_framework, real
from featherweight.engine.backends.mindspore.operators import LAYERS, is_bare, reads_size
from featherweight.engine.backends.mindspore.whole import Whole

Argument = inspect.Parameter
_ANY = inspect.Signature([Argument("args", Argument.VAR_POSITIONAL), Argument("kwargs", Argument.VAR_KEYWORD)])


def follow(network: nn.Cell, *, fixes_mode: bool = False) -> tuple[Program | None, dict[nn.Cell, str]]:
    """Also gives the outermost cells that could not be followed, and why. There is no program if the network is one.

    With `fixes_mode`, `training` is read once, so the program holds only for the mode that the cells are in.
    """
    signature = signature_of(network)
    arguments = signature.parameters.values()
    if signature == _ANY:
        return None, {network: "takes any number of arguments"}
    tracer = _Tracer(fixes_mode)
    program = tracer.run(network, signature, {})
    defaults = {x.name: x.default for x in arguments if x.default is not x.empty}
    # A symbol cannot see `is None`, so each default gets a run of its own.
    for chosen in (*({name: value} for name, value in defaults.items()), *[defaults] * (len(defaults) > 1)):
        if network in tracer.opaque:
            break
        if not _agree(program, _Tracer(fixes_mode).run(network, signature, chosen), chosen):
            return None, {network: f"depends on whether {', '.join(chosen)} is given"}
    return (None if network in tracer.opaque else program), tracer.opaque


def signature_of(network: nn.Cell) -> inspect.Signature:
    arguments = inspect.signature(network.construct).parameters.values()
    if any(x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD) for x in arguments):
        return _ANY
    return inspect.Signature([x.replace(annotation=x.empty) for x in arguments])


class _Tracer:
    def __init__(self, fixes_mode: bool) -> None:
        self.steps: list[Step] = []
        self.opaque: dict[nn.Cell, str] = {}
        self._viewer = Viewer(self._record, self._call_cell, fixes_mode)

    def run(self, network: nn.Cell, signature: inspect.Signature, constants: dict[str, Any]) -> Program:
        given = {name: Symbol(Ref(name), self._record) for name in signature.parameters}
        given |= self._viewer.view(constants)
        args = [given.pop(x.name) for x in signature.parameters.values() if x.kind is not x.KEYWORD_ONLY]
        result = self._call_cell(network, tuple(args), given)
        return Program(signature, tuple(self.steps), real(result))

    def _record(self, target: Any, /, *args: Any, **kwargs: Any) -> Symbol:
        symbols = [x for x in leaves((args, kwargs)) if isinstance(x, Symbol)]
        is_size = reads_size(target) or (isinstance(target, Syntax) and all(x.is_size for x in symbols))
        self.steps.append(Step(Ref(f"#{len(self.steps)}"), target, real(args), real(kwargs), is_size))
        return Symbol(self.steps[-1].output, self._record, is_size)

    def _call_cell(self, cell: nn.Cell, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not _is_leaf(cell):
            start, earlier = len(self.steps), dict(self.opaque)
            held = [(x, x.held) for x in leaves((args, kwargs)) if isinstance(x, Symbol)]
            try:
                if not is_bare(cell):
                    raise Unfollowable("runs with hooks, a bprop, recomputation or a precision of its own")
                result = self._viewer.call(cell.construct, args, kwargs)
                real(result)
            except (Unfollowable, Exception) as error:
                reason = str(error) if isinstance(error, Unfollowable) else f"fails without real tensors ({error})"
                del self.steps[start:]
                for symbol, before in held:
                    symbol.held = before
                self.opaque = earlier | {cell: reason}
            else:
                return result
        return self._record(cell, *args, **kwargs)


def _is_leaf(cell: nn.Cell) -> bool:
    """MindSpore's own cells are, unless they only hold others."""
    if isinstance(cell, Whole):
        return True
    if not is_framework(inspect.unwrap(type(cell).construct)) or isinstance(cell, nn.SequentialCell):
        return False
    return not any(isinstance(inner, LAYERS) for _, inner in cell.cells_and_names() if inner is not cell)


def _agree(general: Program, special: Program, constants: dict[str, Any]) -> bool:
    """Whether `special` is `general` with the constants for those arguments."""

    def flat(program: Program) -> list[Any]:
        parts = [*((step.target, step.args, step.kwargs) for step in program.steps), program.result]
        return leaves(mapped(parts, lambda x: constants.get(x.name, x) if isinstance(x, Ref) else x))

    first, second = flat(general), flat(special)
    return len(first) == len(second) and all(a is b or repr(a) == repr(b) for a, b in zip(first, second, strict=True))
