"""What `!Pruner` stands for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass
class Pruner:
    """One entry of `pruners`. What is None comes from the section around it."""

    start_epoch: int | None = None
    end_epoch: int | None = None
    initial_sparsity: float | None = None
    target_sparsity: float | None = None
    update_frequency: float | None = None
    method: str | None = None
    prune_type: str | None = None
    start_step: int | None = None
    end_step: int | None = None
    update_frequency_on_step: int | None = None
    prune_domain: str | None = None
    sparsity_decay_type: str | None = None
    pattern: str | None = None
    names: Sequence[str] | None = None
    extra_excluded_names: Sequence[str] | None = None
    parameters: Mapping[str, Any] | None = None
    excluded_names: Sequence[str] | None = None
    prune_layer_type: Sequence[str] | None = None
    max_sparsity_ratio_per_layer: float | None = None

    def over(self, section: Mapping[str, Any]) -> dict[str, Any]:
        """Its own settings, and the section's for the rest."""
        own = {key: value for key, value in vars(self).items() if value is not None}
        return {key: value for key, value in section.items() if key != "pruners"} | own
