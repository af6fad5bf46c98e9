"""Removes what can go, checks the result, and looks again: one removal often frees the channels before it."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import converted_of, in_float
from featherweight.engine.backends.torch.shrinking import verification
from featherweight.engine.backends.torch.shrinking.choosing import needed
from featherweight.engine.backends.torch.shrinking.cutting import cut
from featherweight.engine.backends.torch.shrinking.hugging_face import update_config, without_training_setup
from featherweight.engine.backends.torch.shrinking.integers import inputs_seen
from featherweight.engine.backends.torch.shrinking.ledger import Axis, Ledger
from featherweight.engine.backends.torch.shrinking.report import ShrinkReport
from featherweight.engine.backends.torch.shrinking.tracing import quietly, trace
from featherweight.engine.backends.torch.shrinking.verification import agree, answers, distances
from featherweight.engine.backends.torch.simulating.simulation import Simulation
from featherweight.engine.backends.torch.walking.attachment import check_module, clone, controller_of
from featherweight.engine.core.errors import InputError, OrderError

# A converted module may move by this many times its own quantization noise, plus a share of its outputs.
_NOISES, _SHARE = 2.0, 0.02

_logger = logging.getLogger("featherweight")

Family = tuple[Axis, ...]


def shrunk(module: nn.Module, example: Call) -> nn.Module:
    _check(module)
    with quietly():
        shrinker = _Shrinker(module, example)
        while shrinker.remove_some():
            pass
    stage = shrinker.stage
    report = ShrinkReport.of(module, stage.floats, stage.ledger, shrinker.reasons)
    _logger.log(logging.INFO if report.resized else logging.WARNING, "%s", report)
    if report.resized and stage.converted is None:
        update_config(stage.floats)
    small = stage.converted or stage.floats
    for old, new in zip(module.modules(), small.modules(), strict=True):
        new.training = old.training
    small.shrink_report = report
    return small


@dataclass(frozen=True)
class _Stage:
    floats: nn.Module
    ledger: Ledger
    converted: nn.Module | None
    """Cut in step with `floats`, in which exactness can be checked."""


class _Shrinker:
    def __init__(self, module: nn.Module, example: Call) -> None:
        floats = without_training_setup(in_float(module)).eval()
        self._calls = verification.probes(floats, example)
        self._expected = answers(floats, self._calls)
        converted = clone(module).eval() if converted_of(module) else None
        if converted is not None:
            self._rounded = answers(converted, self._calls)
            self._allowed = _NOISES * distances(self._rounded, self._expected) + _SHARE
        self.stage = _Stage(floats, trace(floats, self._calls), converted)
        self.reasons: dict[int, str] = {}
        self._refused: dict[Family, str] = {}

    def remove_some(self) -> bool:
        start = self.stage
        self.reasons = needed(start.ledger, dict(start.floats.named_buffers()) | dict(start.floats.named_parameters()))
        free = []
        for place, units in start.ledger.families.items():
            if len(units := units[[unit not in self.reasons for unit in units.tolist()]]):
                free.append((tuple(axis for axis, _ in place), units))
        untried = [(family, units) for family, units in free if family not in self._refused]
        seen = inputs_seen(start.converted, self._calls[0]) if untried and start.converted is not None else {}
        if verification.most_that_work(untried, partial(self._works, start, seen)):
            return True
        for family, units in free:
            self.reasons.update(dict.fromkeys(units.tolist(), self._refused[family]))
        return False

    def _works(self, start: _Stage, seen: dict[str, np.ndarray], tried: list[tuple[Family, np.ndarray]]) -> bool:
        outcome = self._attempt(start, seen, np.concatenate([units for _, units in tried]))
        if isinstance(outcome, _Stage):
            self.stage = outcome
            for family, _ in tried:
                self._refused.pop(family, None)
        else:  # the last family of a failed attempt is either at fault, or part of a later one that succeeds
            self._refused[tried[-1][0]] = outcome
        return isinstance(outcome, _Stage)

    def _attempt(self, start: _Stage, seen: dict[str, np.ndarray], units: np.ndarray) -> _Stage | str:
        """The next stage, or why there is none."""
        floats = cut(start.floats, start.ledger, units)
        try:
            found, ledger = answers(floats, self._calls), trace(floats, self._calls)
        except Exception as error:
            detail = str(error).partition("\n")[0].rstrip(".")
            return f"forward fails without them, as when a size is written into it ({type(error).__name__}: {detail})"
        if not verification.same_course(start.ledger, ledger):
            return "forward reshapes them to sizes written into it"
        if not agree(self._expected, found):
            return "the outputs change without them"
        if start.converted is None:
            return _Stage(floats, ledger, None)
        converted = cut(start.converted, start.ledger, units, seen)
        if not (distances(self._rounded, answers(converted, self._calls)) <= self._allowed).all():
            return "the outputs change without them, by more than quantization noise"
        return _Stage(floats, ledger, converted)


def _check(module: nn.Module) -> None:
    if isinstance(controller_of(check_module(module)), Simulation):
        raise OrderError(
            "The model is still being trained with quantization, so it cannot be shrunk. "
            "Call compression_manager.callbacks.on_train_end() first."
        )
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("The model has lazy layers without weights yet, so nothing in it is pruned. Train it first.")
