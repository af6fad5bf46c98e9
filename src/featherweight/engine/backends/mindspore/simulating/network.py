"""Makes a cell of a program. Its `construct` is Python source, which both execution modes can run."""

from __future__ import annotations

import math
from collections.abc import Collection
from inspect import Signature
from typing import Any

from mindspore import nn

from featherweight.engine.backends.mindspore.following.program import Program, Ref, Step, Syntax, mapped, refs_in
from featherweight.engine.backends.mindspore.simulating.settings import Settings
from featherweight.engine.backends.mindspore.whole import Handling
from featherweight.engine.core.files import Scratch, write_text


class QuantizedNetwork(Handling):
    """`_handler` is the float network, which holds the parameters under their own names."""

    settings: Settings
    calls: dict[str, tuple[tuple[Any, ...], dict[str, Any]]]
    """By attribute, the arguments of what it calls that is not ours. Tensors are `Ref`s."""
    is_converted, is_followed = False, True


class _Source(str):
    def __repr__(self) -> str:
        return str(self)


def network_of(handler: nn.Cell, program: Program, children: Collection[nn.Cell]) -> QuantizedNetwork:
    """`children` are the targets that are registered, and so printed, under their classes' names."""
    writer = _Writer(program, children)
    network = _new(handler, writer.signature(), writer.lines())
    for name, value in writer.attributes.items():
        if isinstance(value, nn.Cell) and value in children:
            network.insert_child_to_cell(name, value)
        else:
            network.__dict__[name] = value  # setattr would register it a second time
    network.calls = writer.calls
    return network


def network_around(handler: nn.Cell) -> QuantizedNetwork:
    """For a network that could not be followed, and only calls it."""
    network = _new(handler, "self, *args, **kwargs", ["return self._handler(*args, **kwargs)"])
    network.calls, network.is_followed = {}, False
    return network


def _new(handler: nn.Cell, arguments: str, lines: list[str]) -> QuantizedNetwork:
    source = f"def construct({arguments}):\n" + "".join(f"    {line}\n" for line in lines)
    scratch = Scratch()  # graph mode reads the source from its file, for as long as the class lives
    write_text(path := scratch.path / "construct.py", source)
    scope = {"__name__": __name__}
    exec(compile(source, path, "exec"), scope)
    members = {"construct": scope["construct"], "__module__": __name__, "_scratch": scratch}
    return type(f"{type(handler).__name__}Opt", (QuantizedNetwork,), members)(handler)


class _Writer:
    def __init__(self, program: Program, children: Collection[nn.Cell]) -> None:
        self._program, self._children = program, children
        self.attributes: dict[str, Any] = {}
        self.calls: dict[str, tuple[tuple[Any, ...], dict[str, Any]]] = {}
        self._variables = {Ref(name): name for name in program.signature.parameters}

    def signature(self) -> str:
        arguments = self._program.signature.parameters.values()
        shown = [x if x.default is x.empty else x.replace(default=self._text(x.default)) for x in arguments]
        return f"self, {str(Signature(shown))[1:-1]}"

    def lines(self) -> list[str]:
        """A variable is used again once it is dead, which lets inference free its tensor."""
        steps = self._program.steps
        last_use = {ref: index for index, step in enumerate(steps) for ref in step.inputs}
        last_use |= dict.fromkeys(refs_in(self._program.result), len(steps))
        lines, free = [], []
        for index, step in enumerate(steps):
            expression = self._expression(step)
            free += [self._variables[ref] for ref in dict.fromkeys(step.inputs) if last_use[ref] == index]
            self._variables[step.output] = free.pop() if free else f"value_{index}_"
            lines.append(f"{self._variables[step.output]} = {expression}")
        return [*lines, f"return {self._text(self._program.result)}"]

    def _expression(self, step: Step) -> str:
        target = step.target
        count = target.operands if isinstance(target, Syntax) else 0
        texts = [self._text(value) for value in step.args]
        rest = ", ".join([*texts[count:], *(f"{key}={self._text(value)}" for key, value in step.kwargs.items())])
        if not isinstance(target, Syntax):
            name = self._attribute(target, "call")
            if not (isinstance(target, nn.Cell) and target in self._children):
                self.calls[name] = step.args, step.kwargs
            return f"self.{name}({rest})"
        operands = [f"({text})" for text in texts[:count]]
        if target.name == "getitem":
            operands[1] = self._index(step.args[1])
        return target.template.format(*operands, rest=rest)

    def _index(self, index: Any) -> str:
        if type(index) is tuple and index:
            return "".join(f"{self._index(part)}, " for part in index)
        if isinstance(index, slice):
            return ":".join("" if x is None else self._text(x) for x in (index.start, index.stop, index.step))
        return self._text(index)

    def _text(self, value: Any) -> _Source:
        return _Source(repr(mapped(value, self._leaf)))

    def _leaf(self, value: Any) -> Any:
        if isinstance(value, Ref):
            return _Source(self._variables[value])
        if type(value) in (bool, int, str, type(None)) or (type(value) is float and math.isfinite(value)):
            return value
        return _Source("..." if value is ... else f"self.{self._attribute(value, 'constant')}")

    def _attribute(self, value: Any, stem: str) -> str:
        if isinstance(value, nn.Cell) and value in self._children:
            stem = type(value._cells.get("_handler", value)).__name__
        name, count = stem, 0
        while name in self.attributes:
            count += 1
            name = f"{stem}_{count}"
        self.attributes[name] = value
        return name
