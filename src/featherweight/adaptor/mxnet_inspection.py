"""`inspect_tensor` and `set_tensor` for MXNet: checks the names that a user gives, and shapes what they get."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from featherweight.adaptor.adaptor import as_mapping
from featherweight.adaptor.mxnet_choices import name_in
from featherweight.conf.places import suggestion
from featherweight.config import checks
from featherweight.engine.backends.mxnet.network import Network
from featherweight.engine.backends.mxnet.tensors import Tap, activations, holders, taps_of, value_of
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import atomic_path
from featherweight.engine.core.signature import Arrays
from featherweight.engine.data.readers.items import to_numpy

SAVED, _VERSION = "inspect_result.npz", 1


def chosen_taps(network: Network, op_list: Iterable[Any]) -> dict[str, Tap]:
    """Every layer, if none is named."""
    taps = taps_of(network)
    known = {tap.alias: name for name, tap in taps.items() if tap.alias} | {name: name for name in taps}
    taps |= {name: Tap(name, ()) for name in network.inputs}
    known |= {name: name for name in network.inputs}
    names = [name_in(key) for key in ([op_list] if isinstance(op_list, str) else op_list)]
    for name in names:
        if name not in known:
            owner = next((op.parts[0].name for op in network.ops.values() if name in (x.name for x in op.parts)), None)
            advice = f"It is inside the kernel of {owner}: ask for that." if owner else suggestion(name, known)
            raise InputError(f"op_list names {name!r}, which the model has no tensor for. {advice}")
    return {known[name]: taps[known[name]] for name in names} or {x: tap for x, tap in taps.items() if tap.is_layer}


def read_weights(network: Network, taps: Mapping[str, Tap]) -> dict[str, Arrays]:
    held = holders(network)
    found = {name: {x: value_of(network, held[x][0]) for x in tap.parameters} for name, tap in taps.items()}
    return {name: arrays for name, arrays in found.items() if arrays}


def read_activations(
    network: Network, taps: Mapping[str, Tap], batches: Iterable[Arrays], iterations: Sequence[int]
) -> dict[int, dict[str, Arrays]]:
    """By iteration, counted from 1. Every one, if none is named."""
    wanted = {checks.whole(1)("each of iteration_list", number) for number in iterations}
    numbered = enumerate(islice(batches, max(wanted, default=None)), 1)
    chosen = {number: batch for number, batch in numbered if number in wanted or not wanted}
    if missing := wanted - chosen.keys():
        raise InputError(f"iteration_list has {min(missing)}, but the data ends before that batch. They count from 1.")
    streamed = activations(network, [tap.tensor for tap in taps.values()], chosen.values())
    return {
        number: {name: {name: tensors[tap.tensor]} for name, tap in taps.items()}
        for number, tensors in zip(chosen, streamed, strict=True)
    }


def save_tensors(folder: Path, weights: Mapping[str, Arrays], by_iteration: Mapping[int, Mapping[str, Arrays]]) -> None:
    arrays = {f"weight/{node}/{name}": x for node, found in weights.items() for name, x in found.items()}
    arrays |= {f"activation/{i}/{node}": x[node] for i, nodes in by_iteration.items() for node, x in nodes.items()}
    with atomic_path(folder / SAVED) as partial, partial.open("wb") as file:
        np.savez(file, version=_VERSION, **arrays)  # type: ignore[arg-type]


def checked_values(network: Network, tensor_dict: Any) -> Arrays:
    held, values = holders(network), {}
    for name, value in as_mapping("tensor_dict", tensor_dict).items():
        if name not in held:
            raise InputError(
                f"tensor_dict names {name!r}, which is no parameter of the model. {suggestion(name, held)}"
            )
        values[name] = array = to_numpy(value, f"tensor_dict[{name!r}]").copy()
        if array.dtype.kind not in "fiub" or not np.isfinite(array).all():
            raise InputError(f"Expected finite numbers in tensor_dict[{name!r}], found {value!r:.60}.")
    return values
