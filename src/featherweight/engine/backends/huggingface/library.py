"""Imports transformers quietly, and words its failures."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.extras import require


def import_transformers() -> Any:
    require("A Hugging Face model", ("transformers", "torch", "onnxscript"), "hf")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise a model without safetensors makes transformers ask the hub to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    import transformers

    return transformers


def forbid_outside_code() -> None:
    """For a process of our own, before it imports transformers.

    Whatever from_pretrained is told, an index or a configuration can still name pickled weights, or kernels on the hub.
    """
    import torch

    def refuse(file: object, *_: object, **__: object) -> None:
        raise InputError(f"The model names {file} among its weights, and pickled ones are never loaded.")

    library: Any = torch
    library.load = refuse
    sys.modules["kernels"] = None  # type: ignore[assignment]  # which makes its import fail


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
