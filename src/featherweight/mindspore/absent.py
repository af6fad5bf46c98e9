"""The algorithms of MindSpore Golden Stick that featherweight does not have."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

_QUANTIZE = "Use SimulatedQuantizationAwareTraining, which trains for int8."
_PRUNE = "MindSpore networks can only be quantized; featherweight prunes PyTorch modules."
_ADVICE = {
    **dict.fromkeys(("LearnedStepSizeQuantizationAwareTraining", "SlbQuantAwareTraining"), _QUANTIZE),
    **dict.fromkeys(("PrunerKfCompressAlgo", "PrunerFtCompressAlgo", "UniPruner", "GhostAlgo"), _PRUNE),
    **dict.fromkeys(("PTQ", "PTQConfig", "PTQMode", "RoundToNearest"), _QUANTIZE),
}


def refuser(module: str) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`. The error is an ImportError, since `from … import` would hide any other's message."""

    def refuse(name: str) -> NoReturn:
        if name in _ADVICE:
            raise ImportError(f"featherweight does not have {name}. {_ADVICE[name]}", name=module)
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    return refuse
