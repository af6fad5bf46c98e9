"""Imports OpenVINO without its telemetry."""

from __future__ import annotations

import functools
import sys
from importlib import import_module
from typing import Any

from featherweight.engine.core.extras import MissingExtra, how_to_add

_TELEMETRY = "openvino_telemetry"


@functools.cache
def openvino() -> Any:
    """A plain import writes a client id under the home folder and sends an event.

    OpenVINO uses a stub if its telemetry package is missing. Only that package's newer releases have an opt-out
    variable, so it is hidden during the import instead.
    """
    present = sys.modules.get(_TELEMETRY)
    sys.modules[_TELEMETRY] = None  # type: ignore[assignment]
    try:
        return import_module("openvino")
    except ImportError as error:
        raise MissingExtra(
            f"--runtime openvino needs OpenVINO, which cannot be imported ({error}). {how_to_add('openvino')}"
        ) from error
    finally:
        del sys.modules[_TELEMETRY]
        if present is not None:
            sys.modules[_TELEMETRY] = present
