"""The names of MindSpore Golden Stick (`mindspore_gs`)."""

from __future__ import annotations

from featherweight.engine.core import extras

extras.require("featherweight.mindspore", ["mindspore"], "mindspore")

from featherweight.mindspore.absent import refuser
from featherweight.mindspore.algorithm import CompAlgo
from featherweight.mindspore.files import export, load
from featherweight.mindspore.quantization import SimulatedQuantizationAwareTraining

__all__ = ["CompAlgo", "SimulatedQuantizationAwareTraining", "export", "load"]

__getattr__ = refuser(__name__)
