"""Writes a Hugging Face folder in the compressed-tensors format, which transformers loads without featherweight."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from featherweight.engine.backends.huggingface.language.decoder import TorchDecoder
from featherweight.engine.core.files import atomic_path
from featherweight.engine.core.grouped import Grouped, in_groups, pack
from featherweight.engine.core.signature import Arrays

_FORMAT = "pack-quantized"


def write_compressed(decoder: TorchDecoder, rounded: Mapping[str, Callable[[], Grouped]], folder: Path) -> list[str]:
    """Returns the layers that the format cannot pack. Their rounded values are stored as 16-bit floats."""
    model, tensors, unpacked = decoder.model, dict[str, np.ndarray](), []
    targets: dict[tuple[int, bool, int], list[str]] = defaultdict(list)
    config, done = copy.deepcopy(model.config), set()
    for name, read in rounded.items():
        weights, parameter = read(), decoder.anatomy.parameters[name]
        owners = decoder.layers[name].source_names
        done.add(model.get_parameter(parameter).data_ptr())
        # The format has no NF4 and no Conv1D, and transformers cannot load a packed table.
        if weights.scheme.normal_float or not all(type(model.get_submodule(x)) is torch.nn.Linear for x in owners):
            values = weights.dequantize().astype(np.float16)
            tensors[parameter] = values.T if name in decoder.anatomy.transposed else values
            unpacked.append(name)
            continue
        # The format has no short last group, but smaller ones with repeated scales mean the same.
        size = math.gcd(weights.group_size, weights.integers.shape[1])
        tensors |= {f"{owners[0]}.{part}": array for part, array in _packed(weights, size).items()}
        targets[weights.scheme.bits, weights.scheme.symmetric, size] += owners
    for name, values in model.state_dict().items():
        if values.data_ptr() not in done:
            done.add(values.data_ptr())
            tensors[name] = values.numpy()
    if targets:
        config.quantization_config = _configuration(targets)
    config.architectures, config.dtype = [type(model).__name__], torch.float32
    config.save_pretrained(folder)
    if model.generation_config is not None:
        model.generation_config.to_json_file(folder / "generation_config.json")
    with atomic_path(folder / "model.safetensors") as partial:
        save_file({name: np.ascontiguousarray(x) for name, x in tensors.items()}, partial, {"format": "pt"})
    return unpacked


def _packed(weights: Grouped, size: int) -> Arrays:
    scheme, (scale, zero_point) = weights.scheme, weights.regrouped(size)

    def words(integers: np.ndarray) -> np.ndarray:
        unsigned = integers.astype(np.int16) + (2 ** (scheme.bits - 1) if scheme.signed else 0)
        return np.ascontiguousarray(in_groups(pack(unsigned, scheme.bits), 4)).view("<i4")[..., 0]

    arrays = {"weight_packed": words(weights.integers), "weight_scale": scale.astype(np.float16)}
    arrays["weight_shape"] = np.array(weights.integers.shape, np.int64)
    return arrays if scheme.symmetric else arrays | {"weight_zero_point": words(zero_point.T).T}


def _configuration(targets: Mapping[tuple[int, bool, int], list[str]]) -> dict[str, Any]:
    groups = {
        f"group_{index}": {
            "targets": names,
            "format": _FORMAT,
            "weights": {
                "type": "int",
                "num_bits": bits,
                "symmetric": symmetric,
                "strategy": "group",
                "group_size": size,
            },
        }
        for index, ((bits, symmetric, size), names) in enumerate(targets.items())
    }
    status = {"quant_method": "compressed-tensors", "quantization_status": "compressed", "format": _FORMAT}
    return status | {"config_groups": groups, "ignore": []}
