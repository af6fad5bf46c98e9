"""The loss configs of distillation, as the criteria that a loop can also call itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from featherweight.config import distillation as configs
from featherweight.engine.core.errors import OrderError

__all__ = [
    "PyTorchIntermediateLayersKnowledgeDistillationLoss",
    "PyTorchKnowledgeDistillationLoss",
    "PyTorchSelfKnowledgeDistillationLoss",
]


class DistillationLoss:
    """In place of `on_after_compute_loss`: `teacher_model_forward(input)`, then `criterion(output, labels)`."""

    teacher_outputs: Any = None
    """A loop that has the teacher's output already may put it here."""
    distil: Callable[..., Any] | None = None
    """The `on_after_compute_loss` of the run that it is the criterion of."""
    student_model: Any
    teacher_model: Any
    _input: Any = None

    def __init__(self, *args: Any, student_model: Any = None, teacher_model: Any = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.student_model, self.teacher_model = student_model, teacher_model

    def teacher_model_forward(self, input: Any) -> None:
        """Notes the input. The teacher runs on it when the loss is computed."""
        self._input, self.teacher_outputs = input, None

    def __call__(self, student_outputs: Any, targets: Any = None) -> Any:
        from featherweight.experimental.loop import task_loss

        if self.distil is None:
            raise OrderError("This criterion is in no run. Set it as the criterion of a Distillation, and call fit.")
        own_loss = task_loss(task_criterion(self), student_outputs, targets)
        inputs, outputs, self._input, self.teacher_outputs = self._input, self.teacher_outputs, None, None
        return self.distil(inputs, student_outputs, own_loss, outputs)


class PyTorchKnowledgeDistillationLoss(DistillationLoss, configs.KnowledgeDistillationLossConfig):
    pass


class PyTorchIntermediateLayersKnowledgeDistillationLoss(
    DistillationLoss, configs.IntermediateLayersKnowledgeDistillationLossConfig
):
    pass


class PyTorchSelfKnowledgeDistillationLoss(DistillationLoss, configs.SelfKnowledgeDistillationLossConfig):
    pass


def task_criterion(loss: object) -> dict[str, Any]:
    """The loss on the labels that goes with it, as a config names it."""
    is_regression = isinstance(loss, configs.KnowledgeDistillationLossConfig) and loss.loss_types[0] == "MSE"
    return {"MSELoss" if is_regression else "CrossEntropyLoss": {}}


BY_NAME: dict[str, type[DistillationLoss]] = {name.removeprefix("PyTorch"): globals()[name] for name in __all__}
