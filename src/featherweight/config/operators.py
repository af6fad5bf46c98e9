"""The form of `op_type_dict` and `op_name_dict`."""

from __future__ import annotations

import re
from typing import Any

from featherweight.config import checks

OperatorConfig = dict[str, dict[str, list[Any]]]
"""For "weight" and "activation", each field's candidates."""


def _any_of(words: str) -> checks.Check[list[str]]:
    return checks.list_of(checks.one_of(*words.split()))


def _group_size(name: str, value: Any) -> int:
    if checks.whole(-1)(name, value) == 0:
        raise checks.expected(name, "-1 (a group per channel) or a positive size", value)
    return int(value)


_DTYPES = "int8 uint8 fp32 bf16 fp16"
_WEIGHT: dict[str, checks.Check[Any]] = {
    "granularity": _any_of("per_channel per_tensor"),
    "scheme": _any_of("sym asym asym_float"),
    "dtype": _any_of(f"{_DTYPES} int int4 nf4 fp4 fp4_e2m1 fp4_e2m1_bnb"),
    "algorithm": _any_of("minmax RTN AWQ GPTQ TEQ AUTOROUND"),
    "bits": checks.list_of(checks.whole(1, 8)),
    "group_size": checks.list_of(_group_size),
}
_ACTIVATION = {
    "granularity": _any_of("per_channel per_tensor"),
    "scheme": _any_of("sym asym"),
    "dtype": _any_of(_DTYPES),
    "algorithm": _any_of("minmax kl percentile placeholder"),
}
_operator = checks.dict_of({"weight": checks.dict_of(_WEIGHT), "activation": checks.dict_of(_ACTIVATION)})


def operator_configs(name: str, value: Any) -> dict[str, OperatorConfig]:
    return {
        _pattern(f"a key of {name}", key): _operator(f"{name}[{key!r}]", config)
        for key, config in checks.mapping(name, value).items()
    }


def _pattern(name: str, value: Any) -> str:
    try:
        re.compile(checks.text(name, value))
    except re.error as error:
        raise checks.expected(name, f"a regular expression ({error})", value) from error
    return value
