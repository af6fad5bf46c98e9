"""The form of `recipes`."""

from __future__ import annotations

import logging
from typing import Any

from featherweight.config import checks

logger = logging.getLogger("featherweight")

_OFF = "smooth_quant layer_wise_quant fast_bias_correction weight_correction add_qdq_pair_to_weight dedicated_qdq_pair"
_ON = "gemm_to_matmul first_conv_or_matmul_quantization last_conv_or_matmul_quantization pre_post_process_quantization"
_WITH_ARGUMENTS = "layer_wise_quant rtn awq gptq teq autoround"
_LEVELS = "DISABLE_ALL", "ENABLE_BASIC", "ENABLE_EXTENDED", "ENABLE_ALL"


def _smoothing(name: str, value: Any) -> dict[str, Any]:
    arguments = checks.mapping(name, value)
    checks.flag(f"{name}['folding']", arguments.get("folding", False))
    alpha = arguments.get("alpha", "auto")
    if isinstance(alpha, str):
        if alpha != "auto":
            raise checks.expected(f"{name}['alpha']", "a number, a list of numbers or 'auto'", alpha)
        return arguments
    alpha = alpha.tolist() if hasattr(alpha, "tolist") else alpha  # often an np.arange
    alphas = checks.list_of(checks.number(0, 1))(f"{name}['alpha']", alpha)
    return arguments | {"alpha": alphas if isinstance(alpha, list | tuple) else alpha}


_DEFAULTS_AND_CHECKS: dict[str, tuple[object, checks.Check[Any]]] = {
    **dict.fromkeys(_OFF.split(), (False, checks.flag)),
    **dict.fromkeys(_ON.split(), (True, checks.flag)),
    **{f"{method}_args": ({}, checks.mapping) for method in _WITH_ARGUMENTS.split()},
    "smooth_quant_args": ({}, _smoothing),
    "optypes_to_exclude_output_quant": ([], checks.list_of(checks.text, empty=True)),
    "graph_optimization_level": (None, checks.optional(checks.one_of(*_LEVELS))),
}


def complete_recipes(name: str, value: Any) -> dict[str, Any]:
    """Every known recipe, given or by default. Unknown ones are dropped."""
    given = {} if value is None else checks.mapping(name, value)
    if unknown := [key for key in given if key not in _DEFAULTS_AND_CHECKS]:
        logger.warning("Dropped the unknown %s %s.", name, ", ".join(map(repr, unknown)))
    return {
        key: check(f"{name}[{key!r}]", given.get(key, default))
        for key, (default, check) in _DEFAULTS_AND_CHECKS.items()
    }
