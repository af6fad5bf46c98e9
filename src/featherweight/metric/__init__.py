"""The metrics of the 2.x API: objects that are updated batch by batch."""

from featherweight.metric.base import BaseMetric
from featherweight.metric.catalog import METRICS, Metric

__all__ = ["METRICS", "BaseMetric", "Metric"]
