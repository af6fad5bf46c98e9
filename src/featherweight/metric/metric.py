"""The objects of `featherweight.metric`, under their full path in 2.x."""

from featherweight.metric import METRICS, BaseMetric, Metric

__all__ = ["METRICS", "BaseMetric", "Metric"]
