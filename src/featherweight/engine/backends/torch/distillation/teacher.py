"""Runs a teacher and leaves it as it was."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.distillation.cache import Cache, Targets
from featherweight.engine.backends.torch.modes import evaluating, without_fast_path
from featherweight.engine.core.errors import InputError


class Teacher:
    def __init__(self, model: Any, student: nn.Module, cache_limit: int = 0) -> None:
        self.model = model
        self._module = model if isinstance(model, nn.Module) else nn.Module()
        self.cache = Cache(cache_limit) if cache_limit else None
        _require_apart(self._module, student)

    def targets(self, inputs: Any, extract: Callable[[Any], Targets]) -> Targets:
        """What `extract` takes from the teacher's output. Only that is cached."""
        if inputs is None:
            raise InputError("The teacher has nothing to run on. Give on_after_compute_loss input or teacher_output.")

        def compute(call: Call) -> Targets:
            return extract(self._run(call))

        with torch.no_grad():
            return self.cache.get(Call.of(inputs), compute) if self.cache else compute(Call.of(inputs))

    def _run(self, call: Call) -> Any:
        first = next(chain(self._module.parameters(), self._module.buffers()), None)
        dtypes = {parameter.dtype for parameter in self._module.parameters() if parameter.is_floating_point()}

        def moved(tensor: torch.Tensor) -> torch.Tensor:
            dtype = next(iter(dtypes)) if len(dtypes) == 1 and tensor.is_floating_point() else tensor.dtype
            # A copy, since the teacher may overwrite what the student's backward pass needs.
            return tensor.to(tensor.device if first is None else first.device, dtype, copy=True)

        try:
            with evaluating(self._module), without_fast_path():
                return call.map(moved)(self.model)
        except torch.OutOfMemoryError:
            raise
        except (TypeError, RuntimeError, IndexError) as error:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in call.tensors) or "no tensor"
            raise InputError(
                f"The teacher does not run on the input ({shapes}): {error}\nGive on_after_compute_loss a tensor, a "
                "tuple of the arguments of forward, or a dict of them; or run the teacher and pass teacher_output."
            ) from error


def _require_apart(teacher: nn.Module, student: nn.Module) -> None:
    fix = "Pass teacher_model=copy.deepcopy(model), made before prepare_compression"
    if teacher is student:
        raise InputError(
            f"The teacher is the student itself, so it would change as the student trains. {fix}, "
            "or use SelfKnowledgeDistillationLossConfig."
        )
    trained = {_memory(parameter) for parameter in student.parameters() if parameter.requires_grad}
    if shared := [name for name, parameter in teacher.named_parameters() if _memory(parameter) in trained]:
        raise InputError(
            f"The teacher shares {', '.join(shared[:3])} with the student, so it would change as the student trains. "
            f"{fix}, or freeze what they share."
        )


def _memory(parameter: torch.Tensor) -> int:
    """Subclasses, such as integer and lazy weights, may have no storage."""
    return (type(parameter) is nn.Parameter and parameter.untyped_storage().data_ptr()) or id(parameter)
