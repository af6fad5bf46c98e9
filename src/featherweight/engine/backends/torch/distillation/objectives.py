"""What a student is asked to match: a teacher's logits, a teacher's layers, or parts of its own output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from featherweight.engine.backends.torch.distillation import losses
from featherweight.engine.backends.torch.distillation.cache import Targets
from featherweight.engine.backends.torch.distillation.features import Capture, Features
from featherweight.engine.backends.torch.distillation.outputs import logits_in, main_tensor, select
from featherweight.engine.backends.torch.distillation.projections import Projections
from featherweight.engine.backends.torch.distillation.taps import Tap
from featherweight.engine.backends.torch.distillation.teacher import Teacher
from featherweight.engine.core.errors import InputError

Term = tuple[Any, str, float]
"""A mapping, the name of a distance, and a weight."""


class Objective:
    captures: Sequence[Capture] = ()

    def loss(self, inputs: Any, output: Any, own_loss: Any, teacher_output: Any) -> torch.Tensor:
        """The weighted distances, without the student's own loss."""
        raise NotImplementedError


class Logits(Objective):
    def __init__(self, teacher: Teacher, distance: str, weight: float, temperature: float, class_axis: int) -> None:
        self._teacher, self._distance, self._weight = teacher, distance, weight
        self._temperature, self._axis = temperature, class_axis

    def loss(self, inputs: Any, output: Any, own_loss: Any, teacher_output: Any) -> torch.Tensor:
        heads = logits_in(output, "the student")

        def extract(result: Any) -> Targets:
            return logits_in(result, "the teacher", heads)

        targets = self._teacher.targets(inputs, extract) if teacher_output is None else extract(teacher_output)
        if [x.shape for x in heads.values()] != [x.shape for x in targets.values()]:
            raise InputError(
                f"The student's output {_shapes(heads)} does not fit the teacher's {_shapes(targets)}. Use a teacher "
                "with the same classes, or give on_after_compute_loss the tensors to compare, as student_output and "
                "teacher_output."
            )
        pairs = zip(heads.values(), targets.values(), strict=True)
        found = [_compare(self._distance, self._temperature, *pair, self._axis) for pair in pairs]
        return self._weight * _total(found) / len(found)


class OwnOutputs(Objective):
    def __init__(self, terms: Sequence[Term], temperature: float) -> None:
        self._terms, self._temperature = terms, temperature

    def loss(self, inputs: Any, output: Any, own_loss: Any, teacher_output: Any) -> torch.Tensor:
        if isinstance(output, torch.Tensor):
            raise InputError(
                "Self-distillation needs student_output to be a dict with the keys of layer_mappings, found a tensor."
            )
        found = []
        for pairs, distance, weight in self._terms:
            for keys in pairs:
                student, teacher = (main_tensor(select(output, x, "the student"), f"the key {x!r}") for x in keys)
                if student.shape != teacher.shape:
                    raise InputError(
                        f"The student's outputs {keys[0]!r} and {keys[1]!r} do not fit: {list(student.shape)} against "
                        f"{list(teacher.shape)}. Give the model a head that brings the first to the second's shape."
                    )
                found.append(weight * _compare(distance, self._temperature, student, teacher))
        return _total(found)


class Layers(Objective):
    def __init__(
        self, student: torch.nn.Module, teacher: Teacher, terms: Sequence[Term], projections: Projections
    ) -> None:
        self._teacher, self._projections = teacher, projections
        self._pairs = [(Tap.of("student", sides[0]), Tap.of("teacher", sides[-1])) for sides, _, _ in terms]
        self._terms = terms
        self._of_student = Capture(student, [tap for tap, _ in self._pairs], unseen=True)
        self._of_teacher = Capture(teacher.model, [tap for _, tap in self._pairs if tap.layer], unseen=False)
        self.captures = self._of_student, self._of_teacher

    def loss(self, inputs: Any, output: Any, own_loss: Any, teacher_output: Any) -> torch.Tensor:
        features = self._of_student.take((output, own_loss))
        targets = self._targets(inputs, teacher_output)
        found = []
        for index, (tap, other) in enumerate(self._pairs):
            _, distance, weight = self._terms[index]
            taught = [tensor for (term, _), tensor in targets.items() if term == index]
            calls = _calls(tap, features, output)
            calls = calls[-len(taught) :] if features.is_loose else calls
            if len(calls) != len(taught):
                raise InputError(
                    f"In one pass, {tap} ran {len(calls)} times and {other} {len(taught)}. Calls are compared in "
                    "order, so map layers that run equally often, such as the blocks around these."
                )
            for call, pair in enumerate(zip(calls, taught, strict=True)):
                with torch.autocast(pair[0].device.type, enabled=False):
                    student, teacher = losses.aligned(*pair)
                    student = self._projections.apply(f"{index}.{call}", student, teacher, f"{tap} and {other}")
                    found.append(weight / len(calls) * losses.ON_FEATURES[distance](student, teacher))
        total = _total(found)
        self._projections.watch(total)
        return total

    def _targets(self, inputs: Any, teacher_output: Any) -> Targets:
        if teacher_output is not None:
            # If the loop ran the teacher, its layers were captured then. A stored output says nothing of them.
            features = self._of_teacher.take(teacher_output)
            if features.calls or not any(tap.layer for _, tap in self._pairs):
                return self._extract(features, teacher_output)
        self._of_teacher.clear()
        with self._of_student.paused():  # the two may share frozen layers
            return self._teacher.targets(inputs, lambda result: self._extract(self._of_teacher.take(result), result))

    def _extract(self, features: Features, output: Any) -> Targets:
        return {
            (index, call): tensor
            for index, (_, tap) in enumerate(self._pairs)
            for call, tensor in enumerate(_calls(tap, features, output))
        }


def _calls(tap: Tap, features: Features, output: Any) -> list[torch.Tensor]:
    if tap in features.calls:
        return features.calls[tap]
    if not tap.layer:
        return [tap.feature(tap.part(output))]
    raise InputError(
        f"No output of {tap} was seen for this loss. Name a layer that the model's forward calls, and run the model "
        "itself, not a copy, after on_train_begin and on_step_begin and before each on_after_compute_loss."
    )


def _compare(
    distance: str, temperature: float, student: torch.Tensor, teacher: torch.Tensor, axis: int = -1
) -> torch.Tensor:
    student, teacher = losses.aligned(student, teacher)
    if distance not in ("CE", "KL"):
        return losses.ON_OUTPUTS[distance](student, teacher)
    if not -student.dim() <= axis < student.dim() or student.shape[axis] < 2:
        raise InputError(
            f"{distance} needs two classes or more on axis {axis}, and the outputs have the shape "
            f"{list(student.shape)}. Set class_axis, or for a single score use MSE (L2 in self-distillation)."
        )
    student, teacher = student.movedim(axis, -1), teacher.movedim(axis, -1)
    return losses.softened(losses.ON_OUTPUTS[distance], temperature, student, teacher)


def _total(terms: list[torch.Tensor]) -> torch.Tensor:
    """A model may lie on several devices."""
    return torch.stack([term.to(terms[-1].device) for term in terms]).sum()


def _shapes(tensors: Mapping[str, torch.Tensor]) -> str:
    return " and ".join(f"{name} {list(tensor.shape)}".strip() for name, tensor in tensors.items())
