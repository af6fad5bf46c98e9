"""Reads how a sentence-transformers model makes one vector of its tokens, without that library."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featherweight.engine.backends.huggingface.library import loading
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.json_text import read_json

_ADVICE = "Export it to ONNX yourself, and pass that file with .npz data."
# Older files have a flag for each mode. Their results are joined in this order.
_POOLING_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}


@dataclass(frozen=True)
class SentenceModules:
    pooling: list[str]
    steps: list[dict[str, str] | None]
    """After the pooling: a dense layer's file of `weights` and its `activation`, or None to normalize."""
    width: int
    token_limit: int | None
    lowercases: bool


def read_modules(source: str, hidden_size: int) -> SentenceModules | None:
    """None if it is no sentence-transformers model."""
    with loading("sentence-transformers modules", source, "Save the whole model again."):
        if _find(source, "modules.json") is None:
            return None
        modules = _read(source, "modules.json")
        kinds = [_kind(module["type"]) for module in modules]
        if kinds[:2] != ["Transformer", "Pooling"] or set(kinds[2:]) - {"Dense", "Normalize"} or modules[0]["path"]:
            raise InputError(
                f"Expected a Transformer in the top folder of {source}, then Pooling, then Dense or Normalize modules, "
                f"found {', '.join(kinds)}. {_ADVICE}"
            )
        pooling = _pooling_modes(_read(source, f"{modules[1]['path']}/config.json"), source)
        width, steps = hidden_size * len(pooling), list[dict[str, str] | None]()
        for kind, module in zip(kinds[2:], modules[2:], strict=True):
            step, width = _dense(source, module["path"]) if kind == "Dense" else (None, width)
            steps.append(step)
        settings = _read(source, name) if _find(source, name := "sentence_bert_config.json") else {}
        return SentenceModules(
            pooling, steps, width, settings.get("max_seq_length"), bool(settings.get("do_lower_case"))
        )


def _kind(qualified: str) -> str:
    """A class of the same name in a model's own code may do anything."""
    return qualified.rpartition(".")[2] if qualified.startswith("sentence_transformers.") else qualified


def _pooling_modes(config: dict[str, Any], source: str) -> list[str]:
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")]
    stated = config.get("pooling_mode") or flagged or "mean"
    modes = [stated] if isinstance(stated, str) else list(stated)
    if set(modes) - set(_POOLING_FLAGS):
        raise InputError(f"Expected pooling by {', '.join(_POOLING_FLAGS)}, found {stated!r} in {source}. {_ADVICE}")
    if not config.get("include_prompt", True):
        raise InputError(f"{source} leaves its prompt out of the pooling, which a file of tokens cannot. {_ADVICE}")
    return modes


def _dense(source: str, folder: str) -> tuple[dict[str, str], int]:
    config, weights = _read(source, f"{folder}/config.json"), _find(source, f"{folder}/model.safetensors")
    if weights is None:
        raise InputError(
            f"{source} has no {folder}/model.safetensors, and pickled weights are never loaded. "
            "Save the model again with a current sentence-transformers."
        )
    activation = config.get("activation_function", "torch.nn.Tanh")
    ends = {config.get(f"module_{end}_name") or "sentence_embedding" for end in ("input", "output")}
    if not activation.startswith("torch.nn.") or config.get("use_residual") or ends != {"sentence_embedding"}:
        raise InputError(f"{folder} of {source} is more than a linear layer with one of torch's activations. {_ADVICE}")
    return {"weights": str(weights), "activation": activation.rpartition(".")[2]}, int(config["out_features"])


def _read(source: str, name: str) -> Any:
    if (path := _find(source, name)) is None:
        raise FileNotFoundError(f"It has no {name}")
    return read_json(path)


def _find(source: str, name: str) -> Path | None:
    if Path(source).is_dir():
        return path if (path := Path(source, name)).is_file() else None
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(source, name))
    except errors.EntryNotFoundError:
        return None
