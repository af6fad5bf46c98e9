"""A `q_config`: all that it takes to quantize the float model the same way again, with no data."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.engine.backends.mxnet.library import mx
from featherweight.engine.backends.mxnet.model import MXNetFormat
from featherweight.engine.backends.mxnet.network import Network, read_ops, write_ops
from featherweight.engine.backends.mxnet.tensors import with_values
from featherweight.engine.core.errors import InputError, require_version
from featherweight.engine.core.graph import Layer
from featherweight.engine.core.plan import Plan, Quantizer
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.rounding import round_to_nearest, weight_grid
from featherweight.engine.core.scheme import WEIGHTS
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore

SET_TENSORS = "set_tensors"
_VERSION, _STEPS = 1, 255


def q_config_of(model: MXNetFormat, plan: Plan, store: TensorStore) -> dict[str, Any]:
    """Plain JSON, unless a method computed weights from the data: those are in it as arrays."""
    recipe, quantizers = plan.recipe, {name: x.with_sign(False) for name, x in plan.activations.items()}
    follows_data = recipe.rounding != "nearest" or recipe.correct_bias
    return recipe.to_dict() | {
        "version": _VERSION,
        "mxnet_version": mx.__version__,
        "reduce_range": model.headroom,
        "input_desc": [list(model.shapes[name]) for name in model.network.inputs],
        "th_dict": {
            name: [-x.zero_point * x.scale, (_STEPS - x.zero_point) * x.scale] for name, x in quantizers.items()
        },
        "operators": _operators(model.rewritten(plan.rewrites, store).network),
        "layer_order": list(model.graph.layers),
        "weights_hash": _weights_hash(model.network),
        "divisors": [store.get(rewrite.tensors) for rewrite in plan.rewrites if rewrite.tensors],
        "integers": {name: store.get(key) for name, key in plan.weights.items()} if follows_data else {},
    }


def q_config_holding(trial: Network, original: Network) -> dict[str, Any]:
    """For a model from a history, which keeps a trial's file and not its plan. So it holds the whole trial."""
    sizes = {array.size for array in trial.params.values()}
    if absent := [name for name, array in original.params.items() if array.ndim > 1 and array.size not in sizes]:
        raise InputError(f"The history is of another model: its trial has no weights of the size of {absent[0]}.")
    return {
        "version": _VERSION,
        "weights_hash": _weights_hash(original),
        "symbol": write_ops(trial.ops.values(), trial.outputs),
        "inputs": list(trial.inputs),
        "params": dict(trial.params),
    }


def recovered(network_with: Callable[[int], Network], q_config: Any, scratch: Path) -> Network:
    """`network_with` gives the float model, with so many inputs."""
    keys = q_config.keys() if isinstance(q_config, Mapping) else set()
    if "version" in keys:
        require_version("The q_config", q_config["version"], _VERSION)
    if not ({"version", "th_dict", "operators"} <= keys or {"version", "symbol", "params"} <= keys):
        raise InputError(
            "Expected the q_config of a model that quantize, fit or recover returned. "
            "One that Neural Compressor wrote cannot be used: quantize the model again."
        )
    if "symbol" not in keys:
        return _replayed(network_with(len(q_config["input_desc"])), q_config, scratch)
    if q_config["weights_hash"] != _weights_hash(network_with(len(q_config["inputs"]))):
        raise InputError("The q_config holds a trial that was made of other weights. Quantize this model anew.")
    ops, outputs = read_ops(q_config["symbol"])
    trial = Network.of(ops.values(), outputs, q_config["params"], q_config["inputs"])
    return with_values(trial, q_config.get(SET_TENSORS, {}))


def _replayed(network: Network, q_config: Mapping[str, Any], scratch: Path) -> Network:
    """Nodes are matched by their order, since Gluon names a block anew each time that it is built."""
    shapes = _paired(network.inputs, list(map(tuple, q_config["input_desc"])), "inputs")
    model, store = (
        MXNetFormat.load(network, shapes, scratch, q_config["reduce_range"]),
        TensorStore(scratch / "tensors"),
    )
    layers = _paired(q_config["layer_order"], list(model.graph.layers), "layers")
    if q_config["integers"] and q_config["weights_hash"] != _weights_hash(model.network):
        raise InputError("The q_config holds integers that were fitted to other weights. Quantize this model anew.")
    for divisors in q_config["divisors"]:
        scales = store.put({layers[name]: np.asarray(array, np.float32) for name, array in divisors.items()})
        model = model.rewritten([Rewrite("rescale_channels", tensors=scales)], store)
    names = _names(q_config["operators"], _operators(model.network))

    saved = Recipe.from_dict({name: q_config[name] for name in Recipe().to_dict()})
    recipe = Recipe(layers={layers[name]: choice for name, choice in saved.layers.items()})
    quantizers = {_renamed(name, names): _quantizer(*ends) for name, ends in q_config["th_dict"].items()}
    integers = {layers[name]: arrays for name, arrays in q_config["integers"].items()}
    plan = Plan("", "", recipe, activations=quantizers)
    network = model.quantized(plan, lambda name: integers.get(name) or _nearest(model.graph.layers[name]))
    return with_values(network, {names.get(name, name): x for name, x in q_config.get(SET_TENSORS, {}).items()})


def _operators(network: Network) -> list[list[str]]:
    return [[name, op.op] for name, op in network.ops.items()]


def _paired(keys: Sequence[Any], values: Sequence[Any], what: str) -> dict[Any, Any]:
    if len(keys) != len(values):
        raise InputError(f"The q_config is of another model: one has {len(keys)} {what}, and the other {len(values)}.")
    return dict(zip(keys, values, strict=True))


def _names(saved: list[list[str]], found: list[list[str]]) -> dict[str, str]:
    pairs = _paired(list(map(tuple, saved)), found, "nodes")
    for (name, op), (other, kind) in pairs.items():
        if op != kind:
            raise InputError(
                f"The q_config is of another model: it has the {op} {name} where this has the {kind} {other}."
            )
    return {name: other for (name, _), (other, _) in pairs.items()}


def _renamed(tensor: str, names: Mapping[str, str]) -> str:
    node, _, index = tensor.rpartition(":")
    return names.get(tensor) or f"{names[node]}:{index}"


def _quantizer(low: float, high: float) -> Quantizer:
    scale = float(np.float32((high - low) / _STEPS))
    return Quantizer(scale, round(-low / scale), signed=False)


def _nearest(layer: Layer) -> Arrays:
    grid = weight_grid(weights := layer.weights(), WEIGHTS)
    return {"integers": round_to_nearest(weights, grid), "scale": grid.scale, "zero_point": grid.zero_point}


def _weights_hash(network: Network) -> str:
    digest = hashlib.sha256()
    for array in network.params.values():
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
