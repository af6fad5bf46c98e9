"""Checkpoints. A converted network's also says, as versioned JSON, how to rebuild it from the float one."""

from __future__ import annotations

import json
from contextlib import closing
from pathlib import Path
from typing import Any

import mindspore as ms
from mindspore import nn

from featherweight.engine.backends.mindspore.converting import with_integers
from featherweight.engine.backends.mindspore.integers import FixedQuantizer, Fused
from featherweight.engine.backends.mindspore.operators import LAYERS
from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork
from featherweight.engine.backends.mindspore.simulating.settings import Settings
from featherweight.engine.backends.mindspore.simulating.simulation import cells_of, listed, simulate
from featherweight.engine.backends.mindspore.simulating.wrapper import QuantizeWrapperCell
from featherweight.engine.core.errors import InputError, require_version
from featherweight.engine.core.files import Scratch, copy_file
from featherweight.engine.core.recipe import LayerChoice

CHECKPOINT = "best_model.ckpt"
PLAN_VERSION = 1
_PLAN = "featherweight_plan"


def layer_modes(network: nn.Cell) -> dict[str, str]:
    """Of the layers that have integer weights, by their paths in the user's network."""
    layers = [cell for cell in cells_of(network, QuantizeWrapperCell) if isinstance(cell._handler, Fused)]
    return {cell.layer.path: "static" if cell.source else "weight_only" for cell in layers}


def save_converted(network: QuantizedNetwork, path: Path) -> None:
    plan = {
        "version": PLAN_VERSION,
        "fuses": network.settings.fuses,
        "fold": network.settings.fold,
        "layers": layer_modes(network),
        "quantizers": [cell.label for cell in cells_of(network, FixedQuantizer)],
    }
    with closing(Scratch()) as scratch:
        ms.save_checkpoint(network, str(scratch.path / CHECKPOINT), append_dict={_PLAN: json.dumps(plan)})
        copy_file(scratch.path / CHECKPOINT, path)


def load_converted(path: Path, network: nn.Cell) -> nn.Cell:
    """`network` is a float one of the class that was saved, and stays as it is."""
    saved = read_checkpoint(path)
    if _PLAN not in saved:
        raise InputError(f"{path} is not a saved int8 network. For a checkpoint of training, use convert(net, path).")
    plan = json.loads(saved.pop(_PLAN))
    require_version(str(path), plan["version"], PLAN_VERSION)
    modes = plan["layers"]
    layers = {name for name, cell in network.cells_and_names() if isinstance(cell, LAYERS)}
    if absent := [name for name in modes if name not in layers]:
        raise InputError(
            f"{path} does not fit the network: {type(network).__name__} has no layer {listed(absent)}. "
            "Pass a float network of the class that was saved."
        )
    settings = Settings(lambda x: LayerChoice(modes.get(x.name, "float")), fuses=plan["fuses"], fold=plan["fold"])
    simulated = simulate(network, settings, lambda message: None, share_parameters=True)
    result = with_integers(simulated, plan["quantizers"])
    restore(result, saved, path)
    return result


def read_checkpoint(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"Expected a checkpoint at {path}, but there is no such file.")
    try:
        return ms.load_checkpoint(str(path), format="safetensors" if path.suffix == ".safetensors" else "ckpt")
    except (ValueError, RuntimeError, OSError) as error:
        raise InputError(f"Expected a MindSpore checkpoint, but {path} is damaged or of another kind.") from error


def restore(network: nn.Cell, saved: dict[str, Any], path: Path) -> None:
    """All of the network's parameters, or none."""
    parameters = network.parameters_dict()
    if wrong := [name for name, x in parameters.items() if name not in saved or saved[name].shape != x.shape]:
        raise InputError(
            f"{path} does not fit the network: it lacks, or has another shape for, {listed(wrong)}. "
            "It must come from a quantized network of the same class, with the same fusion and folding."
        )
    ms.load_param_into_net(network, {name: saved[name] for name in parameters})
