"""The names of MindSpore Golden Stick (`mindspore_gs`)."""

from __future__ import annotations

from importlib.util import find_spec

if find_spec("mindspore") is None:
    raise ModuleNotFoundError(
        "featherweight.mindspore needs MindSpore. Run: pip install 'featherweight[mindspore]'", name="mindspore"
    )

from featherweight.mindspore.absent import refuser
from featherweight.mindspore.algorithm import CompAlgo
from featherweight.mindspore.files import export, load
from featherweight.mindspore.quantization import SimulatedQuantizationAwareTraining

__all__ = ["CompAlgo", "SimulatedQuantizationAwareTraining", "export", "load"]

__getattr__ = refuser(__name__)
