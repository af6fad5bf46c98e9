"""Reads one entry of `op_type_dict` or `op_name_dict` as fields of the engine's `LayerChoice`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from featherweight.config.aware_training import AWARE_TRAINING
from featherweight.config.checks import ArgumentError
from featherweight.config.operators import OperatorConfig
from featherweight.config.post_training import DYNAMIC, WEIGHT_ONLY
from featherweight.engine.core.graph import HALF_MODES
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.target import host_target
from featherweight.quantization.log import Log

MIXED = "mixed_precision"

_FOR_LANGUAGE = "is for approach='weight_only' on a causal language model of transformers."
_WHY_NOT = {name: f" {name} {_FOR_LANGUAGE}" for name in ("AWQ", "nf4")} | {
    name: f" {name} trains each block, which fit does not do. The nearest is algorithm=['AWQ', 'GPTQ']."
    for name in ("TEQ", "AUTOROUND")
}


@dataclass(frozen=True)
class ChoiceReader:
    config: OperatorConfig
    source: str
    approach: str
    log: Log
    for_modules: bool = False
    """A PyTorch module's weights can have fewer bits, and scales by group."""
    for_language: bool = False
    """A causal language model's can be NF4 too, and have AWQ."""

    @property
    def algorithms(self) -> set[str]:
        """The first way to round that is listed, and AWQ, which goes with any."""
        listed = [name for name in self._candidates("weight", "algorithm") if name in self._algorithms]
        return {*[name for name in listed if name != "AWQ"][:1], *{"AWQ"}.intersection(listed)}

    @property
    def _algorithms(self) -> tuple[str, ...]:
        if self.for_language:
            return "minmax", "RTN", "GPTQ", "AWQ"
        return ("minmax", "RTN", "GPTQ") if self.for_modules and self.approach != AWARE_TRAINING else ("minmax", "RTN")

    @property
    def _dtypes(self) -> tuple[str, ...]:
        return "int8", "int", "uint8", *["int4"] * self.for_modules, *["nf4"] * self.for_language

    def settings(self, default_weights: Scheme) -> dict[str, Any]:
        if self.approach == MIXED:
            return self._precision()
        # With weights only, activations are in float anyway, and saying so spares nothing.
        parts = ("weight",) if self.approach == WEIGHT_ONLY else ("weight", "activation")
        if any(self._stays_float(part) for part in parts):
            return {"mode": "float"}
        return {"weights": self._weights(default_weights), **self._activations()}

    def _precision(self) -> dict[str, Any]:
        reason = "the types here are fp32, bf16 and fp16"
        found = [self._optional(part, "dtype", "fp32", *HALF_MODES, reason=reason) for part in ("weight", "activation")]
        dtype = "float" if "fp32" in found else found[0] or found[1]
        return {"mode": dtype} if dtype else {}

    def _stays_float(self, part: str) -> bool:
        dtype = self._first(part, "dtype", "fp32", *self._dtypes) or self._first(part, "dtype", *HALF_MODES)
        if dtype in HALF_MODES:
            self.log.warn(f"{self.source} leaves its layers in fp32. For {dtype}, use mix_precision.fit.")
        return dtype in ("fp32", *HALF_MODES)

    def _weights(self, default: Scheme) -> Scheme:
        bits = self._required("bits", *range(2 if self.for_modules else 8, 9))
        self._required("algorithm", *self._algorithms)
        dtype, scheme = self._required("dtype", *self._dtypes), self._required("scheme", "sym", "asym")
        if self.for_modules:
            default = self._sized(default, bits, dtype)
        else:
            self._optional("weight", "group_size", -1, reason="weights have one scale per channel or per tensor")
        if self.approach != WEIGHT_ONLY:  # integer kernels take no other kind, so it wins wherever it is listed
            dtype = self._first("weight", "dtype", "int8", "int") or dtype
            scheme = self._first("weight", "scheme", "sym") or scheme
        signed = dtype != "uint8"
        symmetric = signed if scheme is None else scheme == "sym"
        per_tensor = self._required("granularity", "per_channel", "per_tensor") == "per_tensor"
        weights = replace(default, signed=signed, symmetric=symmetric, narrow=symmetric)
        if dtype == "nf4":
            weights = replace(weights, bits=4, signed=False, symmetric=True, narrow=False, normal_float=True)
        if self.approach != WEIGHT_ONLY and not weights.fits_integer_kernels:
            self.log.warn(
                f"{self.source} makes its layers weight-only: integer kernels need symmetric, ungrouped int8."
            )
        return replace(weights, granularity="tensor", group_size=None) if per_tensor else weights

    def _sized(self, default: Scheme, bits: int | None, dtype: str | None) -> Scheme:
        by_type = {"int4": 4, "int8": 7 if default.bits == 7 else 8, "uint8": 8}
        scheme = replace(default, bits=bits or by_type.get(dtype or "", default.bits))
        sizes = self._candidates("weight", "group_size")
        if not sizes and not self._first("weight", "granularity", "per_channel"):
            return scheme
        size = sizes[0] if sizes else -1
        return replace(scheme, granularity="group" if size > 0 else "channel", group_size=size if size > 0 else None)

    def _activations(self) -> dict[str, Any]:
        if self.approach == WEIGHT_ONLY:
            for field in self.config.get("activation", {}):
                self._optional("activation", field, "fp32", reason="activations stay in float with this approach")
            return {}
        self._optional("activation", "granularity", "per_tensor", reason="integer kernels take one range per tensor")
        fastest = "int8" if self.approach != DYNAMIC and host_target().signed_activations else "uint8"
        self._optional("activation", "dtype", fastest, reason=f"this CPU's fast kernels take {fastest}")
        if self.approach == DYNAMIC:
            reason = "dynamic ranges run from each input's minimum to its maximum"
            self._optional("activation", "scheme", "asym", reason=reason)
            self._optional("activation", "algorithm", "minmax", "placeholder", reason=reason)
            return {}
        if self.approach == AWARE_TRAINING:
            observer = self._optional("activation", "algorithm", "minmax", reason="ranges follow range_method")
        else:
            observers = "minmax", "kl", "percentile"
            observer = self._optional("activation", "algorithm", *observers, reason="it finds no range")
        return {"observer": observer, "symmetric_input": self._first("activation", "scheme", "sym", "asym") == "sym"}

    def _candidates(self, part: str, field: str) -> list[Any]:
        return self.config.get(part, {}).get(field, [])

    def _first(self, part: str, field: str, *supported: object) -> Any:
        return next((value for value in self._candidates(part, field) if value in supported), None)

    def _optional(self, part: str, field: str, *supported: object, reason: str) -> Any:
        found = self._first(part, field, *supported)
        if found is None and (candidates := self._candidates(part, field)):
            self.log.no_effect(f"The {part} {field} {candidates} in {self.source}", reason)
        return found

    def _required(self, field: str, *supported: object) -> Any:
        found = self._first("weight", field, *supported)
        if found is None and (candidates := self._candidates("weight", field)):
            raise ArgumentError(
                f"The weight {field} {candidates} in {self.source} is not supported. "
                f"Weights are integers, with {field} {' or '.join(map(repr, supported))}."
                + "".join(_WHY_NOT.get(str(candidate), "") for candidate in candidates)
            )
        return found
