"""The configs of the 2.x API. They only hold and check values; each door reads them in its own terms."""

from featherweight.config.criteria import AccuracyCriterion, TuningCriterion
from featherweight.config.post_training import PostTrainingQuantConfig

__all__ = ["AccuracyCriterion", "PostTrainingQuantConfig", "TuningCriterion"]
