"""The calls that MindSpore's ONNX exporter lacks, as cells, primitives or functions, and the stand-in for each."""

from __future__ import annotations

import inspect
import math
from typing import Any

from mindspore import nn, ops

from featherweight.engine.backends.mindspore.exporting.marks import NewMark
from featherweight.engine.backends.mindspore.exporting.stand_ins import (
    Activation,
    AdaptivePool,
    Pad,
    Pool,
    Resize,
    pair,
)
from featherweight.engine.backends.mindspore.following.program import Ref, refs_in
from featherweight.engine.backends.mindspore.operators import operator_name
from featherweight.engine.backends.mindspore.whole import Whole

Given = dict[str, Any]

_HARD_SIGMOID = "HardSigmoid", {"alpha": 1 / 6, "beta": 0.5}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge"}


def stand_in_for(target: Any, args: tuple[Any, ...], kwargs: Given, new_mark: NewMark) -> nn.Cell | None:
    """None if it needs none, or can have none. The arguments matter for a function only."""
    name, given = operator_name(target), {}
    if name not in _MAKERS or isinstance(target, Whole) or not callable(target):
        return None
    if inspect.isfunction(target):
        bound = inspect.signature(target).bind(*args, **kwargs)
        bound.apply_defaults()
        given = dict(list(bound.arguments.items())[1:])
        # A stand-in's settings are fixed when it is made, apart from the size that it resizes to.
        if not args or not isinstance(args[0], Ref) or any(refs_in({**given, "size": None})):
            return None
    return _MAKERS[name](name, target, given, new_mark)


def _pool(name: str, target: Any, given: Given, new_mark: NewMark) -> nn.Cell | None:
    given = given or _padded_pool(target)
    if not given or given.get("return_indices") or given.get("divisor_override"):
        return None
    padding = pair(given["padding"])
    window = {
        "kernel_shape": pair(given["kernel_size"]),
        "strides": pair(given["stride"] or given["kernel_size"]),
        "pads": padding[0::2] + padding[1::2] if len(padding) == 4 else padding * 2,
        "ceil_mode": int(given["ceil_mode"]),
    }
    if name == "avgpool2d":
        window["count_include_pad"] = int(given["count_include_pad"])
    elif math.prod(dilations := pair(given["dilation"])) > 1:
        window["dilations"] = dilations
    return Pool(window, new_mark("MaxPool" if name == "maxpool2d" else "AveragePool", window))


def _padded_pool(target: Any) -> Given:
    """Under the names of the functions' arguments."""
    if isinstance(target, nn.MaxPool2d) and target.use_pad:
        given = target.max_pool.init_attrs
        own = {"padding": pair(given["pads"])[-2:], "dilation": pair(given["dilation"])[-2:]}
        own["return_indices"] = target.return_indices
    elif isinstance(target, nn.AvgPool2d) and target.is_expand and target.pad_mode != "SAME":
        given = target.avg_pool.init_attrs
        own = {"padding": given["pad"][2:], **{key: given[key] for key in ("count_include_pad", "divisor_override")}}
    else:
        return {}
    return own | {"kernel_size": target.kernel_size, "stride": target.stride, "ceil_mode": given["ceil_mode"]}


def _adaptive_pool(name: str, target: Any, given: Given, new_mark: NewMark) -> nn.Cell | None:
    if isinstance(target, nn.AdaptiveAvgPool2d | ops.AdaptiveAvgPool2D):
        given = getattr(target, "adaptive_avgpool2d", target).init_attrs
    elif isinstance(target, nn.AdaptiveMaxPool2d):
        given = vars(target)
    size = pair(given.get("output_size"))
    return AdaptivePool(size, "max" in name) if all(size) and not given.get("return_indices") else None


def _activation(name: str, target: Any, given: Given, new_mark: NewMark) -> nn.Cell:
    alpha = float(given.get("alpha", getattr(target, "alpha", 1)))
    others: dict[str, list[tuple[str, Given]]] = {
        "mish": [("Softplus", {}), ("Tanh", {})],
        "elu": [("Elu", {"alpha": alpha})],
        "selu": [("Selu", {})],
    }
    return Activation([new_mark(*x) for x in others.get(name, [_HARD_SIGMOID])], name.endswith(("swish", "mish")))


def _resize(name: str, target: Any, given: Given, new_mark: NewMark) -> nn.Cell | None:
    own = vars(target) if isinstance(target, nn.Cell) else {}
    if isinstance(target, ops.ResizeBilinearV2):
        mode, aligns, is_centred = "bilinear", target.align_corners, target.half_pixel_centers
    else:
        mode, aligns = (given or own).get("mode", ""), (given or own).get("align_corners")
        is_centred = mode == "bilinear"
    if mode not in ("nearest", "bilinear"):
        return None
    attributes = {
        "mode": mode.removeprefix("bi"),
        "coordinate_transformation_mode": "align_corners" if aligns else "half_pixel" if is_centred else "asymmetric",
        "nearest_mode": "floor",
    }
    return Resize(new_mark("Resize", attributes), own.get("size"), own.get("scale_factor"))


def _pad(name: str, target: Any, given: Given, new_mark: NewMark) -> nn.Cell | None:
    if isinstance(target, nn.ZeroPad2d | nn.ConstantPad2d):
        given = {"padding": target.padding, "value": target.value, "mode": "constant"}
    padding = given.get("padding")
    if not isinstance(padding, tuple | list) or min(padding, default=-1) < 0 or given["value"]:
        return None
    mode = _PAD_MODES.get(given["mode"])
    return Pad(new_mark("Pad", {"mode": mode}), tuple(padding)) if mode else None


_MAKERS = {
    name: maker
    for maker, names in (
        (_pool, "maxpool2d avgpool2d"),
        (_adaptive_pool, "adaptiveavgpool2d adaptivemaxpool2d"),
        (_activation, "hsigmoid hardsigmoid hswish hardswish mish elu selu"),
        (_resize, "interpolate upsample resizebilinearv2"),
        (_pad, "pad zeropad2d constantpad2d"),
    )
    for name in names.split()
}
