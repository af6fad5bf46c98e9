"""Pruning, under its other 2.x name."""

from featherweight.config import WeightPruningConfig
from featherweight.training import prepare_pruning

__all__ = ["WeightPruningConfig", "prepare_pruning"]
