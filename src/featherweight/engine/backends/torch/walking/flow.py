"""The data flow that all of a module's passes have shown, and the quantizers that the one rule puts on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from featherweight.engine.backends.torch.walking.operators import LinkKind
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.core.graph import Graph, Layer, Node, Role
from featherweight.engine.core.placement import Placement, place

_ROLES = {"affine": Role.OTHER, "clamp": Role.CLAMP, "select": Role.SELECT, "mix": Role.MIX}


@dataclass(frozen=True)
class Wiring:
    """All that a pass needs to know of the flow."""

    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """What each layer and each link reads."""
    placement: Placement = field(default_factory=lambda: Placement({}, frozenset(), frozenset()))
    hidden: frozenset[str] = frozenset()
    """Tensors that only integer kernels, and what folds into them, were seen to read."""

    def input_quantizer(self, node: str, index: int = 0) -> str | None:
        return self.placement.quantizer[self.inputs[node][index]] if node in self.placement.integer_nodes else None

    def float_inputs(self, link: str) -> list[tuple[int, str]]:
        """The index and the quantizer of each input that a link must round itself."""
        placement, inputs = self.placement, self.inputs[link] if link in self.placement.integer_nodes else ()
        return [(index, placement.quantizer[x]) for index, x in enumerate(inputs) if x not in placement.integer_outputs]

    def output_quantizer(self, tensor: str) -> str | None:
        return self.placement.quantizer[tensor] if tensor in self.placement.integer_outputs else None

    def to_json(self) -> dict[str, Any]:
        return {
            "inputs": {name: list(inputs) for name, inputs in self.inputs.items()},
            "quantizer": dict(self.placement.quantizer),
            "integer_outputs": sorted(self.placement.integer_outputs),
            "integer_nodes": sorted(self.placement.integer_nodes),
            "hidden": sorted(self.hidden),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Wiring:
        sets = (frozenset(data[key]) for key in ("integer_outputs", "integer_nodes"))
        inputs = {name: tuple(names) for name, names in data["inputs"].items()}
        return cls(inputs, Placement(dict(data["quantizer"]), *sets), frozenset(data["hidden"]))


@dataclass
class Flow:
    sites: dict[str, Site] = field(default_factory=dict)
    links: dict[str, LinkKind] = field(default_factory=dict)
    inputs: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """By layer or link, in the order in which they first ran. A tensor has the name of the node that makes it."""
    unsteady: set[str] = field(default_factory=set)
    """Nodes whose inputs differ between passes. Such a layer has a quantizer of its own, and such a link has none."""
    exposed: set[str] = field(default_factory=set)
    """Tensors that are also read by something else, or returned."""

    def merge(self, seen: Flow) -> bool:
        """Returns whether that pass showed anything new."""
        before = len(self.inputs), len(self.unsteady), len(self.exposed)
        self.sites, self.links = seen.sites | self.sites, seen.links | self.links
        self.exposed |= seen.exposed
        for name, inputs in seen.inputs.items():
            if self.inputs.setdefault(name, inputs) != inputs or name in self.unsteady:
                self.set_apart(name)
                self.exposed.update(inputs)
        return before != (len(self.inputs), len(self.unsteady), len(self.exposed))

    def set_apart(self, name: str) -> None:
        self.unsteady.add(name)
        self.exposed.update(self.inputs[name])

    def input_of(self, layer: str) -> str:
        return f"{layer}:own" if layer in self.unsteady else self.inputs[layer][0]

    def graph(self, layers: Mapping[str, Layer] | None = None) -> Graph:
        """With each BatchNorm folded into its convolution, where nothing else reads that convolution."""
        layers = layers or {name: site.describe() for name, site in self.sites.items()}
        folded, nodes = self._folded(), []
        for name, inputs in self.inputs.items():
            if name in self.sites:
                nodes.append(Node(name, Role.LAYER, (self.input_of(name),), ((name, *folded.get(name, ()))[-1],)))
            elif not any(name in chain for chain in folded.values()):
                nodes.append(
                    Node(name, Role.OTHER if name in self.unsteady else _ROLES[self.links[name]], inputs, (name,))
                )
        nodes.append(Node("", Role.OTHER, tuple(sorted(self.exposed)), ("",)))
        described = {name: replace(layers[name], input=self.input_of(name)) for name in self.inputs if name in layers}
        return Graph(tuple(nodes), described, ())

    def wiring(self, static: Collection[str]) -> Wiring:
        graph = self.graph()
        placement = place(graph, static)
        inputs = {name: (self.input_of(name),) if name in self.sites else x for name, x in self.inputs.items()}
        inputs = {name: x for name, x in inputs.items() if name in self.sites or name not in self.unsteady}
        chains = [(name, *chain) for name, chain in self._folded().items() if name in static]
        hidden = {name for chain in chains for name in chain[:-1]}
        for node in graph.nodes:
            if node.name in placement.integer_nodes and node.outputs[0] not in placement.integer_outputs:
                hidden.update(node.outputs if node.name in self.links or self.sites[node.name].kind == "conv" else ())
        for tensor in placement.integer_outputs:
            readers = graph.readers.get(tensor, ())
            if readers and all(reader.name in placement.integer_nodes for reader in readers):
                hidden.add(tensor)
        return Wiring(inputs, placement, frozenset(hidden))

    def _folded(self) -> dict[str, list[str]]:
        readers = defaultdict(list)
        for name, inputs in self.inputs.items():
            for tensor in inputs:
                readers[tensor].append(name)
        chains = {}
        for name in (name for name, site in self.sites.items() if site.kind == "conv"):
            chain = [name]
            while chain[-1] not in self.exposed and [self.links.get(x) for x in readers[chain[-1]]] == ["affine"]:
                chain.append(readers[chain[-1]][0])
            chains[name] = chain[1:]
        return chains

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"unsteady": sorted(self.unsteady), "exposed": sorted(self.exposed)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Flow:
        sites = {name: Site.from_json(site) for name, site in data["sites"].items()}
        inputs = {name: tuple(names) for name, names in data["inputs"].items()}
        return cls(sites, dict(data["links"]), inputs, set(data["unsteady"]), set(data["exposed"]))
