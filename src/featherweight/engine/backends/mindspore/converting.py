"""From a trained network to a copy with integer weights and fixed ranges."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from mindspore import Parameter, nn

from featherweight.engine.backends.mindspore.cloning import clone, name_new_parameters
from featherweight.engine.backends.mindspore.integers import FixedQuantizer, Fused, IntegerLayer
from featherweight.engine.backends.mindspore.operators import is_batchnorm
from featherweight.engine.backends.mindspore.simulating.batchnorm import FreezingBatchNorm
from featherweight.engine.backends.mindspore.simulating.layers import LayerQuant
from featherweight.engine.backends.mindspore.simulating.network import QuantizedNetwork
from featherweight.engine.backends.mindspore.simulating.quantizers import (
    SimulatedFakeQuantizer,
    SimulatedFakeQuantizerPerLayer,
)
from featherweight.engine.backends.mindspore.simulating.simulation import Warn, cells_of, listed
from featherweight.engine.backends.mindspore.simulating.wrapper import QuantizeWrapperCell
from featherweight.engine.core.errors import OrderError
from featherweight.engine.core.target import resolve_target


def convert(network: nn.Cell, warn: Warn) -> nn.Cell:
    """The network is, or holds, what `simulate` returned."""
    quantizers = cells_of(network, SimulatedFakeQuantizerPerLayer)
    ranged = {cell.label for cell in quantizers if int(cell.batches)}
    if quantizers and not ranged:
        raise OrderError(
            "The quantized network has seen no batch in training mode, so its activations have no ranges. "
            "Train it, load a checkpoint of its training, or call it on some batches after set_train(True)."
        )
    wrappers = [cell for cell in cells_of(network, QuantizeWrapperCell) if cell.source]
    if idle := [cell.path for cell in wrappers if cell.source not in ranged]:
        warn(f"No training batch reached {listed(idle)}, so only the weights are quantized there.")
    if any(0 < int(cell.step) <= cell.quant_delay for cell in cells_of(network, SimulatedFakeQuantizer)):
        warn("Training ended within the delay, so the network was quantized without being trained for it.")
    return with_integers(network, ranged)


def with_integers(network: nn.Cell, ranged: Collection[str]) -> nn.Cell:
    """`ranged` are the labels of the quantizers to keep."""
    network = clone(network, share_parameters=False)
    original = list(network.get_parameters())
    for cell in cells_of(network, nn.Cell):
        if is_batchnorm(cell):
            cell.use_batch_statistics = False
    changes: dict[nn.Cell, nn.Cell] = {cell: cell.batchnorm for cell in cells_of(network, FreezingBatchNorm)}
    for cell in cells_of(network, SimulatedFakeQuantizerPerLayer):
        changes[cell] = FixedQuantizer(cell.deployed(), cell.label) if cell.label in ranged else nn.Identity()
    changes |= _integer_layers(network)
    result = clone(network, changes.items())
    for inner in cells_of(result, QuantizedNetwork):
        inner.is_converted = True
        _adopt_parameters(inner)
    name_new_parameters(result, original)
    for value in result.get_parameters():
        value.requires_grad = False
    return result.set_train(False)


def _integer_layers(network: nn.Cell) -> dict[nn.Cell, nn.Cell]:
    """The float layers go too, and their weights with them. Calls that round alike share their integers."""
    changes, made = {}, dict[tuple[int, int], IntegerLayer]()
    for wrapper in cells_of(network, QuantizeWrapperCell):
        if isinstance(cell := wrapper._handler, LayerQuant):
            batchnorm = getattr(cell, "batchnorm", None)
            key = id(cell.origin), 0 if cell.folded_gain() is None else id(batchnorm)
            if key not in made:
                made[key] = IntegerLayer(cell, resolve_target(None).limit_pairs and cell.reaches_kernel)
            changes[cell] = Fused(made[key], batchnorm, cell.activation)
            changes.setdefault(cell.origin, made[key])
    return changes


def _adopt_parameters(network: Any) -> None:
    """Float weights that `construct` also reads directly have just lost their layer."""
    owned = {id(value) for value in network.get_parameters()}
    for name, value in list(vars(network).items()):
        if isinstance(value, Parameter) and id(value) not in owned:
            setattr(network, name, value)
