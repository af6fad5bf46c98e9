"""The settings of simulated quantization, checked whenever they are set."""

from __future__ import annotations

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from mindspore import QuantDtype

from featherweight.config.checks import Config, Setting
from featherweight.engine.backends.mindspore.simulating.settings import Fold, Settings
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.ranges import Schedule
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.scheme import Scheme
from featherweight.mindspore.checks import WrongType, require

_PAIRS = {
    "quant_delay": 0,
    "quant_dtype": QuantDtype.INT8,
    "per_channel": False,
    "symmetric": False,
    "narrow_range": False,
}
_SINGLES = {"enable_fusion": False, "freeze_bn": 10_000_000, "bn_fold": False, "one_conv_fold": True}
_RANGE_DECAY = 0.999


class _UnsupportedDtype(WrongType, InputError):
    """Golden Stick documents a TypeError, and raises a ValueError."""


def _flag(name: str, value: Any) -> bool:
    return require(name, value, bool)


def _count(name: str, value: Any) -> int:
    if require(name, value, int) < 0:
        raise InputError(f"Expected {name} to be 0 or more, found {value}.")
    return value


def _int8(name: str, value: Any) -> QuantDtype:
    if require(name, value, QuantDtype) is not QuantDtype.INT8:
        raise _UnsupportedDtype(f"Expected {name} to be QuantDtype.INT8, the only one supported, found {value}.")
    return value


def _per_tensor(name: str, value: Any) -> bool:
    if _flag(name, value):
        raise InputError(
            f"Expected {name} to be False: activations have one range per tensor. "
            "For the weights alone, use per_channel=(False, True) or set_weight_per_channel(True)."
        )
    return value


class SimulatedQuantizationConfig(Config):
    act_quant_delay, weight_quant_delay = Setting(_count), Setting(_count)
    act_quant_dtype, weight_quant_dtype = Setting(_int8), Setting(_int8)
    act_per_channel, weight_per_channel = Setting(_per_tensor), Setting(_flag)
    act_symmetric, weight_symmetric = Setting(_flag), Setting(_flag)
    act_narrow_range, weight_narrow_range = Setting(_flag), Setting(_flag)
    enable_fusion, bn_fold, one_conv_fold = Setting(_flag), Setting(_flag), Setting(_flag)
    freeze_bn = Setting(_count)

    def __init__(self, given: Mapping[str, Any]) -> None:
        defaults = _PAIRS | _SINGLES
        for key in (key for key in given if key not in defaults):
            guess = "".join(f" Did you mean {x!r}?" for x in get_close_matches(str(key), defaults, n=1))
            raise InputError(f"Unknown config key {key!r}. The keys are {', '.join(defaults)}.{guess}")
        for key, value in (defaults | dict(given)).items():
            if key in _SINGLES:
                setattr(self, key, value)
                continue
            pair = value if isinstance(value, list | tuple) else [value]
            if len(pair) not in (1, 2):
                raise InputError(f"Expected {key} to be one value or a pair (activation, weight), found {value!r}.")
            setattr(self, f"act_{key}", pair[0])
            setattr(self, f"weight_{key}", pair[-1])

    def settings(self) -> Settings:
        granularity: Any = "channel" if self.weight_per_channel else "tensor"
        weights = Scheme(8, True, self.weight_symmetric, self.weight_narrow_range, granularity)
        choice = LayerChoice("static", weights, symmetric_input=self.act_symmetric)
        fold: Fold = "none" if not self.bn_fold else "one_conv" if self.one_conv_fold else "two_convs"
        return Settings(
            lambda layer: choice,
            Schedule(momentum=_RANGE_DECAY, delay=self.act_quant_delay, freeze_batchnorm_after=self.freeze_bn),
            ema=False,
            weight_delay=self.weight_quant_delay,
            narrow_activations=self.act_narrow_range,
            fuses=self.enable_fusion,
            fold=fold,
        )
