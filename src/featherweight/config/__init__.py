"""The configs of the 2.x API. They only hold and check values; each door reads them in its own terms."""

from featherweight.config.aware_training import QuantizationAwareTrainingConfig
from featherweight.config.benchmark import BenchmarkConfig
from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.distillation import (
    DistillationConfig,
    IntermediateLayersKnowledgeDistillationLossConfig,
    KnowledgeDistillationLossConfig,
    SelfKnowledgeDistillationLossConfig,
)
from featherweight.config.export import Torch2ONNXConfig
from featherweight.config.mixed_precision import MixedPrecisionConfig
from featherweight.config.post_training import PostTrainingQuantConfig
from featherweight.config.process_options import options
from featherweight.config.pruning import PruningConfig, WeightPruningConfig

__all__ = [
    "AccuracyCriterion",
    "BenchmarkConfig",
    "DistillationConfig",
    "IntermediateLayersKnowledgeDistillationLossConfig",
    "KnowledgeDistillationLossConfig",
    "MixedPrecisionConfig",
    "PostTrainingQuantConfig",
    "PruningConfig",
    "QuantizationAwareTrainingConfig",
    "SelfKnowledgeDistillationLossConfig",
    "Torch2ONNXConfig",
    "TuningCriterion",
    "WeightPruningConfig",
    "options",
]
