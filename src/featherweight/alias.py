"""Importing this makes `neural_compressor` and `mindspore_gs` other names for our modules, in this process."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from multiprocessing import spawn
from types import FrameType, ModuleType
from typing import Any

from featherweight._version import __version__

_PACKAGES = {"neural_compressor": "featherweight", "mindspore_gs": "featherweight.mindspore"}
_UNSUPPORTED = {
    "TensorFlow": r"tensorflow|keras|itex|(\b|_)tf(\b|_)",
    "IPEX": r"ipex",
    "TensorRT": r"tensorrt|(\b|_)trt(\b|_)",
    "SigOpt": r"sigopt",
}
# Scripts refuse versions below their own, so this one starts with the release whose API we follow.
API_VERSION = f"2.6.0+featherweight.{__version__}"


class _Aliases:
    """A finder, and the loader of what it finds."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if (ours := _our_name(name)) is None:
            # `from neural_compressor.data import TensorflowX` looks for a submodule under the package's own name.
            if name.startswith("featherweight.") and _unsupported(name) and not PathFinder.find_spec(name, path):
                _refuse(f"neural_compressor.{name.partition('.')[2]}")
            return None
        if (spec := find_spec(ours) if not _unsupported(ours) else PathFinder.find_spec(ours, path)) is None:
            _refuse(name)
            return None
        is_package = spec.submodule_search_locations is not None
        return ModuleSpec(name, self, origin=spec.origin, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Python makes a blank module. Were ours returned here, its `__spec__` would be overwritten."""

    def exec_module(self, blank: ModuleType) -> None:
        name = blank.__name__
        sys.modules[name] = module = import_module(str(_our_name(name)))
        if name == "neural_compressor":
            vars(module)["__version__"] = API_VERSION
            module.utils.logger.show_library_messages()


class _ImportedOnArrival:
    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (__name__,)


def _our_name(name: str) -> str | None:
    package, dot, rest = name.partition(".")
    return _PACKAGES[package] + dot + rest if package in _PACKAGES else None


def _unsupported(name: str) -> str | None:
    return next((x for x, words in _UNSUPPORTED.items() if re.search(words, name, re.IGNORECASE)), None)


def _refuse(name: str) -> None:
    """Says why an import fails. `importlib.util.find_spec` only asks, so it gets None as usual."""
    if sys._getframe(3).f_globals.get("__name__") == "importlib.util":
        return
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_code.co_filename == "<frozen importlib._bootstrap>":
        # Packages are imported from the top down, and the last part of the whole name may be the telling one.
        if (whole := str(frame.f_locals.get("name"))).startswith(f"{name}.") and _unsupported(whole):
            name = whole
        frame = frame.f_back
    if technology := _unsupported(name):
        reason = f"{technology} is not supported. featherweight takes ONNX, PyTorch, MXNet and MindSpore models."
    else:
        reason = f"there is no {_our_name(name)}. Try importing the name from {name.rpartition('.')[0]}."
    package = name.partition(".")[0]
    raise ModuleNotFoundError(
        f"No module named {name!r}: {package} is {_PACKAGES[package]} in this process, and {reason}", name=name
    )


def _install() -> None:
    for package, ours in _PACKAGES.items():
        if (loaded := sys.modules.get(package)) is not None and loaded.__name__ != ours:
            raise ImportError(
                f"The real {package} is already imported, from {getattr(loaded, '__file__', None)}, and the two cannot "
                "be mixed. Import featherweight.alias before it, or start the script with `featherweight run`."
            )
    sys.meta_path.insert(0, _Aliases())
    # A spawned child unpickles this dict before it imports the script. The environment would reach other programs too.
    prepare = spawn.get_preparation_data
    spawn.get_preparation_data = lambda name: {**prepare(name), __name__: _ImportedOnArrival()}


_install()
