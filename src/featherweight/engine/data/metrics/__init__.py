"""Ways to score a model's outputs, against labels or against the original's outputs."""

from featherweight.engine.data.metrics.catalog import Metric, find_metric
from featherweight.engine.data.metrics.custom import MetricFunction
from featherweight.engine.data.metrics.fidelity import MAX_DB, fidelity_db
from featherweight.engine.data.metrics.scorer import Evidence, Scorer

__all__ = ["MAX_DB", "Evidence", "Metric", "MetricFunction", "Scorer", "fidelity_db", "find_metric"]
