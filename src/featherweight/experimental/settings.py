"""One reading of a config, for one run."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from featherweight.conf.config import OPTIONS, Conf
from featherweight.conf.dotdict import deep_get
from featherweight.conf.schema import ANY_FRAMEWORK
from featherweight.config import options
from featherweight.config.frameworks import PYTORCH
from featherweight.quantization.log import Log

IDLE = {
    "evaluation.performance": "benchmark.fit measures speed, with a BenchmarkConfig",
    "evaluation.accuracy.configs": "evaluation runs in this process, with its threads",
    "mixed_precision": "mix_precision.fit does that, with a MixedPrecisionConfig",
    "graph_optimization": "graphs are optimized as a part of quantization",
    **dict.fromkeys(("nas", "auto_distillation"), "there is no search for architectures"),
}


class Settings:
    """Values by path. Each is checked, and knows its file and line."""

    def __init__(self, conf: Conf, log: Log) -> None:
        self._values, self._stated, self.log = conf.checked(), conf.stated(), log
        self._places = conf.places
        self.error, self.blaming = conf.places.error, conf.places.blaming

    def __getitem__(self, key: str) -> Any:
        return deep_get(self._values, key)

    def states(self, key: str) -> bool:
        """Whether the file or an edit says anything there, or below it."""
        return any(x == key or x.startswith(f"{key}.") for x in self._stated)

    def says(self, key: str) -> bool:
        """Whether that very key is in the file, or an edit has changed it or anything below it."""
        return key in self._places or self.states(key)

    def warn_idle(self, reasons: Mapping[str, str]) -> None:
        for key, reason in reasons.items():
            if self.states(key) and self[key]:
                self.log.no_effect(key, reason)

    def framework(self, model: Any) -> str | None:
        """The config's, or else the model's. The two must agree."""
        named, found = self["model.framework"], None if model is None else model.framework()
        if named == ANY_FRAMEWORK:
            return found
        if found and family(named) != family(found):
            raise self.error("model.framework", f"model.framework is {named}, and the model is of {found}. Change it.")
        return str(named)

    @contextmanager
    def as_options(self) -> Iterator[None]:
        """What the config states holds for the run. The other options stay as the program set them."""
        changes = {option: self[key] for key, option in OPTIONS.items() if self.states(key)}
        before = {option: value for option, value in vars(options).items() if option in changes}
        try:
            for option, value in changes.items():
                setattr(options, option, value)
            yield
        finally:
            for option in changes:
                vars(options).pop(option, None)
            vars(options).update(before)


def family(framework: str) -> str:
    return "pytorch" if framework in PYTORCH else "onnxruntime" if framework.startswith("onnx") else framework
