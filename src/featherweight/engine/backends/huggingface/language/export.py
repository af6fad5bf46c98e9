"""Exports any decoder's own forward pass to ONNX, with its key-value cache as inputs and outputs."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.huggingface.library import first_line, import_transformers
from featherweight.engine.backends.onnx.language.generate import Generator
from featherweight.engine.backends.onnx.language.skeleton import Skeleton, detach_parameters
from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.backends.torch.exporting.export_errors import silence
from featherweight.engine.core.errors import InputError, RuntimeFailure

# The first with attention, rotary embeddings and RMS norms as single operators.
_OPSET = 23
_INPUTS = "input_ids", "attention_mask", "position_ids"
_ADVICE = "Only decoders whose whole state is a key-value cache can be written as ONNX."


class _WithCache(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: list[torch.Tensor], past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        # Made without the configuration, it keeps every token. A sliding window is then the mask's work.
        cache = import_transformers().DynamicCache()
        for layer in range(len(past) // 2):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        named = dict(zip(_INPUTS, inputs, strict=True))
        logits = self.model(**named, past_key_values=cache, use_cache=True, return_dict=True).logits
        return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))


def export_skeleton(model: Any, path: Path) -> Skeleton:
    try:
        with silence(), torch.no_grad():
            program = _export(model)
            # Before the optimizer can merge, fold or copy them.
            names = {f"model.{name}": own for name, own in _own_names(model).items()}
            detach_parameters(program.model, names)
            program.optimize()
        return Skeleton.save(program.model, path, set(names.values()))
    except (OSError, MemoryError):
        raise
    except Exception as failure:
        reason = first_line(failure.__cause__ or failure)
        raise InputError(f"torch cannot export {type(model).__name__} with its cache: {reason} {_ADVICE}") from failure


def check_export(model: Any, path: Path, length: int) -> None:
    """Compares a prompt, a second piece and a single token, each after the cache of those before, with torch."""
    ids = np.random.default_rng(0).integers(0, model.get_input_embeddings().num_embeddings, (1, length))
    with torch.no_grad():
        expected = model(input_ids=torch.from_numpy(ids), use_cache=False).logits.numpy()
    try:
        generator = Generator(OnnxRuntime().open(path).native)
        found = np.concatenate([generator.feed(piece) for piece in np.split(ids, [length // 2, -1], axis=1)], axis=1)
    except RuntimeFailure as failure:
        raise InputError(f"The export of {type(model).__name__} is unusable. {failure}") from failure
    except Exception as failure:  # the runtime's exceptions share no base class
        raise InputError(f"The export of {type(model).__name__} fails: {first_line(failure)} {_ADVICE}") from failure
    if not (error := np.abs(found - expected).max() / max(expected.std(), 1e-6)) < 1e-2:
        raise InputError(f"The export of {type(model).__name__} differs from torch by {error:.1%}. {_ADVICE}")


def _own_names(model: Any) -> dict[str, str]:
    """For each name of a parameter, the first. Tied ones have several."""
    first = {id(values): name for name, values in model.named_parameters()}
    return {name: first[id(values)] for name, values in model.named_parameters(remove_duplicate=False)}


def _export(model: Any) -> Any:
    # No two axes are alike, and none is 1, or the exporter would take that for a rule.
    batch, tokens, before = 2, 3, 5
    ids, cache = torch.ones((batch, before), dtype=torch.long), import_transformers().DynamicCache()
    model(input_ids=ids, past_key_values=cache, use_cache=True)
    past = [tensor.contiguous() for layer in cache.layers for tensor in (layer.keys, layer.values)]
    if not past:
        raise ValueError("it keeps no keys and values")
    mask = torch.ones((batch, before + tokens), dtype=torch.long)
    inputs = [ids[:, :tokens].clone(), mask, torch.arange(before, before + tokens).repeat(batch, 1)]
    parts = [f"{layer}.{part}" for layer in range(len(past) // 2) for part in ("key", "value")]
    axes = [{0: "batch", 1: name} for name in ("tokens", "all_tokens", "tokens")]
    return torch.onnx.export(
        _WithCache(model).eval(),
        (inputs, past),
        dynamo=True,
        opset_version=_OPSET,
        input_names=[*_INPUTS, *(f"past_key_values.{part}" for part in parts)],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_shapes=(axes, [{0: "batch", 2: "past_tokens"}] * len(past)),
        optimize=False,
        verbose=False,
    )
