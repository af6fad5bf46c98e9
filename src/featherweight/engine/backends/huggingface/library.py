"""Loads with transformers quietly and without outside code, and words its failures."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.extras import require

_KERNELS = "USE_HUB_KERNELS"


def import_transformers() -> Any:
    require("A Hugging Face model", ("transformers", "torch", "onnxscript"), "hf")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise a model without safetensors makes transformers ask the hub to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    import transformers

    return transformers


def load_config(source: str) -> Any:
    with loading("configuration", source, "Check the path or the id; a private model needs `hf auth login`."):
        config = import_transformers().AutoConfig.from_pretrained(source, trust_remote_code=False)
    # Other implementations are kernels on the hub, or fall back to one. Setting these sets those of its parts too.
    named = config._attn_implementation
    config._attn_implementation = named if named in ("eager", "sdpa") else None
    if hasattr(config, "_experts_implementation"):
        config._experts_implementation = None
    return config


def load_tokenizer(source: str) -> Any:
    advice = "Save it beside the model with tokenizer.save_pretrained(folder)."
    with loading("tokenizer", source, advice):
        tokenizer = import_transformers().AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    # Without its files transformers builds an empty tokenizer, which reads every word as unknown.
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)):
        raise InputError(f"{source} has no tokenizer files. {advice}")
    return tokenizer


def load_model(source: str, loader: str, *, unused: str | None = None) -> Any:
    """In float32. `loader` is a class of transformers, and `unused` is a module whose weights may be missing."""
    import torch

    with loading("weights", source, "They must be whole .safetensors files."), without_outside_code():
        model, report = getattr(import_transformers(), loader).from_pretrained(
            source,
            config=load_config(source),
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # transformers fills in missing weights at random.
    missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    if missing := sorted(key for key in missing if key.partition(".")[0] != unused):
        raise InputError(f"{source} has no weights for {', '.join(missing[:4])}. Save the whole model.")
    return model


@contextmanager
def without_outside_code() -> Iterator[None]:
    """Whatever from_pretrained is told, an index can name pickled weights, and a model's class kernels on the hub."""
    import torch

    def refuse(file: object, *_: object, **__: object) -> None:
        raise InputError(f"The model names {file} among its weights, and pickled ones are never loaded.")

    library: Any = torch
    load, setting = library.load, os.environ.get(_KERNELS)
    library.load, os.environ[_KERNELS] = refuse, "0"
    try:
        yield
    finally:  # the process may be the user's
        library.load = load
        del os.environ[_KERNELS]
        os.environ.update({} if setting is None else {_KERNELS: setting})


@contextmanager
def loading(what: str, source: str, advice: str) -> Iterator[None]:
    """Silences the library's notices. It raises many types for a bad file, so all become one."""
    logging = import_transformers().logging
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load the {what} of {source}: {first_line(error)} {advice}") from error
    finally:
        logging.set_verbosity(verbosity)


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(" .") + "."
