"""The distances between a student's tensor and a teacher's of the same shape. Classes lie on the last axis."""

from __future__ import annotations

from collections.abc import Callable

import torch
import torch.nn.functional as F

Distance = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

# Dropout keeps attention weights from summing to exactly 1.
_SUM_TOLERANCE = 0.2
_LEAST_PROBABILITY = 1e-9


def aligned(student: torch.Tensor, teacher: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """On the student's device, in float32 or wider, and with no gradient into the teacher."""
    student = student.to(torch.promote_types(student.dtype, torch.float32))
    return student, teacher.detach().to(student)


def cross_entropy(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    return -_weighted(teacher.softmax(-1), student.log_softmax(-1)).sum(-1).mean()


def divergence(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """Kullback-Leibler, as a mean over all elements rather than over rows."""
    return _divergence(student.log_softmax(-1), teacher.log_softmax(-1))


def feature_divergence(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """Either side may hold probabilities already."""
    return _divergence(_log_probabilities(student), _log_probabilities(teacher))


def softened(distance: Distance, temperature: float, student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    """The square keeps the gradient's size the same at any temperature."""
    return temperature**2 * distance(student / temperature, teacher / temperature)


ON_OUTPUTS: dict[str, Distance] = {"CE": cross_entropy, "KL": divergence, "MSE": F.mse_loss, "L2": torch.dist}
ON_FEATURES: dict[str, Distance] = {"MSE": F.mse_loss, "L1": F.l1_loss, "KL": feature_divergence}


def _divergence(student: torch.Tensor, teacher: torch.Tensor) -> torch.Tensor:
    return _weighted(teacher.exp(), teacher - student).mean()


def _weighted(probabilities: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """A class that is masked with -inf adds nothing, where the plain product would be NaN."""
    return probabilities * values.masked_fill(probabilities == 0, 0)


def _log_probabilities(values: torch.Tensor) -> torch.Tensor:
    are_probabilities = ((values.sum(-1) - 1).abs() <= _SUM_TOLERANCE).all() & (values >= 0).all()
    if not values.is_cpu:  # computing both costs less than waiting for the device
        return torch.where(are_probabilities, values.clamp(min=_LEAST_PROBABILITY).log(), values.log_softmax(-1))
    return values.clamp(min=_LEAST_PROBABILITY).log() if are_probabilities else values.log_softmax(-1)
