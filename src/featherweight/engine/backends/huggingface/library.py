"""Imports transformers quietly, and words its failures."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from featherweight.engine.core.errors import InputError


def import_transformers() -> Any:
    if missing := [name for name in ("transformers", "torch", "onnxscript") if not importlib.util.find_spec(name)]:
        raise InputError(
            f"Hugging Face models need {', '.join(missing)}. Install them with: pip install 'featherweight[hf]'"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    # Otherwise a model without safetensors makes transformers ask the hub to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    import transformers

    return transformers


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
