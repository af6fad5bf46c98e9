"""The choices that an MXNet model offers, and a `tune_cfg` read as a recipe."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from featherweight.adaptor.adaptor import as_mapping
from featherweight.adaptor.query import QueryBackendCapability
from featherweight.conf.places import suggestion
from featherweight.config import checks
from featherweight.engine.backends.mxnet.describe import KERNELS
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.graph import Graph, Layer
from featherweight.engine.core.observers import OBSERVERS
from featherweight.engine.core.placement import place
from featherweight.engine.core.recipe import LayerChoice, Recipe
from featherweight.quantization.log import Log

# The type given to a place where float values become integers.
QUANTIZE_POINT = "quantize_output"
_PARTS = "weight", "activation"
_FIXED = {
    "weight": {"scheme": "sym", "granularity": "per_channel", "algorithm": "minmax"},
    "activation": {"granularity": "per_tensor", "quant_mode": "static"},
}


def capabilities(graph: Graph, query: QueryBackendCapability) -> dict[str, Any]:
    """Layers go by the names and types of their fused kernels, as in MXNet's own quantizer."""
    options = {layer.name: _int8_option(layer, query) for layer in graph.layers.values()}
    opwise = {}
    for tensor, readers in _quantize_points(graph, {name for name in options if options[name]}).items():
        activation = _int8_option(graph.layers[readers[0]], query)["activation"]
        opwise[tensor, QUANTIZE_POINT] = [{"activation": activation}, {"activation": {"dtype": "fp32"}}]
    for name, layer in graph.layers.items():
        in_float = {part: {"dtype": "fp32"} for part in _PARTS}
        opwise[[name, *layer.source_names[1:]][-1], KERNELS[layer.op]] = [*filter(None, [options[name]]), in_float]
    optypewise: dict[str, list[Any]] = {}
    for (_, kind), offered in opwise.items():
        optypewise[kind] = max(optypewise.get(kind, []), offered, key=len)
    return {"optypewise": optypewise, "opwise": opwise}


def recipe_for(tune_cfg: Mapping[str, Any], graph: Graph, query: QueryBackendCapability, log: Log) -> Recipe:
    """A layer that is not listed is quantized if it can be, with min-max ranges."""
    allowed = {name for name, layer in graph.layers.items() if _int8_option(layer, query)}
    targets = {alias: [name] for name, layer in graph.layers.items() for alias in (*layer.source_names, name)}
    points = _quantize_points(graph, allowed)
    in_float, observers = set(graph.layers) - allowed, dict[str, str]()
    entries = as_mapping("tune_cfg['op']", tune_cfg.get("op") or {})
    # The points come last, since each is about nothing but its range.
    for key, config in sorted(entries.items(), key=lambda entry: _is_point(entry[0])):
        name, known = name_in(key), points if _is_point(key) else points | targets
        if name not in known:
            raise InputError(f"tune_cfg names {name!r}, which is no layer of the model. {suggestion(name, known)}")
        settings = _settings(config, f"tune_cfg['op'][{key!r}]", log)
        if settings is None:
            in_float.update(known[name])
        elif not allowed.issuperset(known[name]):
            reason = graph.layers[known[name][0]].restriction or "the capability file does not list its type"
            raise InputError(f"tune_cfg asks for {name} in int8, but {reason}. Give it the dtype fp32.")
        elif settings:
            observers |= dict.fromkeys(known[name], settings)
    layers = {x: LayerChoice("static", observer=observers.get(x, "minmax")) for x in graph.layers if x not in in_float}
    # For the tensors that no layer reads, such as the terms of a sum.
    usual = Counter(choice.observer for choice in layers.values()).most_common(1)
    return Recipe(layers=layers, observer=(usual and usual[0][0]) or "minmax")


def name_in(key: Any) -> str:
    """An operator is given by its name, or as (name, type)."""
    name = key[0] if isinstance(key, tuple | list) and key else key
    return checks.instance_of(str)("an operator's name", name)


def _is_point(key: Any) -> bool:
    return isinstance(key, tuple) and key[1:] == (QUANTIZE_POINT,)


def _settings(config: Any, source: str, log: Log) -> str | None:
    """None for float, or else the activations' algorithm, which is empty if there is none."""
    if not isinstance(config, Mapping) or not all(x in _PARTS and isinstance(config[x], Mapping) for x in config):
        raise checks.expected(source, "a dict of dicts, under 'weight' and 'activation'", config)
    # A list, as the capabilities have, stands for its first.
    parts = {x: {k: v[0] if v and isinstance(v, list) else v for k, v in config.get(x, {}).items()} for x in _PARTS}
    dtypes = [
        checks.one_of("int8", "uint8", "fp32")(f"{source}'s dtype", x.get("dtype", "int8")) for x in parts.values()
    ]
    if "fp32" in dtypes:
        return None
    for part, fields in _FIXED.items():
        for field, value in fields.items():
            if parts[part].get(field, value) != value:
                log.no_effect(f"The {part} {field} {parts[part][field]!r}", f"MXNet's kernels have only {value}")
    algorithm = parts["activation"].get("algorithm")
    return checks.one_of(*OBSERVERS)(f"{source}'s algorithm", algorithm) if algorithm else ""


def _int8_option(layer: Layer, query: QueryBackendCapability) -> dict[str, Any]:
    """Empty if there is none."""
    types, listed = {x.lower() for x in (layer.op, *layer.source_types)}, query.get_op_types().get("int8", [])
    if layer.restriction or "int8" not in query.get_mixed_precision_combination():
        return {}
    if "*" not in listed and types.isdisjoint(map(str.lower, listed)):
        return {}
    by_type = query.get_quantization_capability().get("int8", {})
    option = next((by_type[kind] for kind in by_type if kind.lower() in types), by_type.get("default"))
    return option | {"activation": option.get("activation", {}) | {"quant_mode": "static"}} if option else {}


def _quantize_points(graph: Graph, static: set[str]) -> dict[str, list[str]]:
    """Each float tensor that a static layer reads, with those layers."""
    integers, points = place(graph, static).integer_outputs, dict[str, list[str]]()
    for name, layer in graph.layers.items():
        if name in static and layer.input not in integers:
            points.setdefault(layer.input, []).append(name)
    return points
