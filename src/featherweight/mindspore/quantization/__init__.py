"""Quantization-aware training of MindSpore networks."""

from featherweight.mindspore.absent import refuser
from featherweight.mindspore.quantization.simulated_quantization import SimulatedQuantizationAwareTraining

__all__ = ["SimulatedQuantizationAwareTraining"]

__getattr__ = refuser(__name__)
