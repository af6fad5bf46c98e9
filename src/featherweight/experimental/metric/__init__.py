"""The objects of `featherweight.metric`, under their other name."""

from featherweight.metric import METRICS, BaseMetric, Metric

__all__ = ["METRICS", "BaseMetric", "Metric"]
