"""What a Lightning run holds beside the model: its best scores, and its random numbers."""

from __future__ import annotations

import math
from typing import Any

import torch


def forget_scores(trainer: Any) -> None:
    """Those of a denser model would stay the best, and set off early stopping."""
    for stopper in trainer.early_stopping_callbacks:
        stopper.best_score, stopper.wait_count = _worst(stopper, stopper.best_score), 0
    for saver in trainer.checkpoint_callbacks:
        if getattr(saver, "monitor", None) and saver.best_k_models:
            # The files stay in its list, so that it deletes them as others take their places.
            saver.best_k_models = {path: _worst(saver, x) for path, x in saver.best_k_models.items()}


def _worst(callback: Any, score: torch.Tensor) -> torch.Tensor:
    return torch.tensor(math.inf if callback.mode == "min" else -math.inf, device=score.device)


def random_states(trainer: Any) -> list[dict[str, torch.Tensor]]:
    """By rank. Lightning saves none, so shuffling and dropout would take another course after a resume."""
    device = trainer.strategy.root_device
    own = {"cpu": torch.get_rng_state()}
    if device.type != "cpu":
        own[device.type] = torch.get_device_module(device).get_rng_state(device)
    return [trainer.strategy.broadcast(own, src=rank) for rank in range(trainer.world_size)]


def restore_random_state(trainer: Any, states: list[dict[str, torch.Tensor]]) -> None:
    if len(states) == trainer.world_size:
        own, device = states[trainer.global_rank], trainer.strategy.root_device
        torch.set_rng_state(own["cpu"])
        if device.type != "cpu" and device.type in own:
            torch.get_device_module(device).set_rng_state(own[device.type], device)
