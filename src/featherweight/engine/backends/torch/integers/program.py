"""How a converted module runs, as plain data. Its integer weights are kept with its parameters."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, get_args

from featherweight.engine.backends.torch.walking.flow import Wiring
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import repeated
from featherweight.engine.core.graph import Mode
from featherweight.engine.core.plan import Quantizer
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.scheme import WEIGHTS, Scheme
from featherweight.engine.core.target import Target


@dataclass(frozen=True)
class LayerProgram:
    mode: Mode
    scheme: Scheme = WEIGHTS
    limit_pairs: bool = False

    @classmethod
    def of(cls, choice: LayerChoice, site: Site, target: Target) -> LayerProgram:
        return cls(choice.mode, choice.weights, target.limits_pairs(choice.weights, site.reaches_kernel))

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> LayerProgram:
        if data["mode"] not in get_args(Mode):
            raise ValueError(f"{data['mode']} is not a mode")
        return cls(data["mode"], Scheme(**data["scheme"]), data["limit_pairs"])


@dataclass(frozen=True)
class Program:
    layers: dict[str, LayerProgram] = field(default_factory=dict)
    wiring: Wiring = field(default_factory=Wiring)
    quantizers: dict[str, Quantizer] = field(default_factory=dict)
    """Unsigned, by the tensor whose range they have."""

    @cached_property
    def repeated(self) -> set[str]:
        return repeated(self.layers)

    def input_quantizer(self, node: str, index: int = 0) -> Quantizer | None:
        return self.quantizers.get(self.wiring.input_quantizer(node, index) or "")

    def output_quantizer(self, tensor: str) -> Quantizer | None:
        return self.quantizers.get(self.wiring.output_quantizer(tensor) or "")

    def to_json(self) -> dict[str, Any]:
        return {
            "layers": {name: asdict(layer) for name, layer in self.layers.items()},
            "activations": {name: asdict(quantizer) for name, quantizer in self.quantizers.items()},
            "wiring": self.wiring.to_json(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Program:
        return cls(
            {name: LayerProgram.from_json(layer) for name, layer in data["layers"].items()},
            Wiring.from_json(data["wiring"]),
            {name: Quantizer(**fields) for name, fields in data["activations"].items()},
        )
