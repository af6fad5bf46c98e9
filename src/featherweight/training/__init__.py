"""The training loop of the 2.x API: the user keeps the loop, and calls its hooks."""

from featherweight.config import DistillationConfig, QuantizationAwareTrainingConfig, WeightPruningConfig
from featherweight.training.callbacks import CallBacks
from featherweight.training.evaluation import evaluate
from featherweight.training.hooked_pruning import prepare_pruning
from featherweight.training.manager import CompressionManager, prepare_compression
from featherweight.training.tuned import fit

__all__ = [
    "CallBacks",
    "CompressionManager",
    "DistillationConfig",
    "QuantizationAwareTrainingConfig",
    "WeightPruningConfig",
    "evaluate",
    "fit",
    "prepare_compression",
    "prepare_pruning",
]
