"""What an adaptor does, and the registry of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any, TypeVar

from featherweight.config import checks

_SUFFIX = "Adaptor"
_BUILT_IN = {"mxnet": "featherweight.adaptor.mxnet"}


class Adaptor(ABC):
    """A framework must have the three abstract methods. The others raise `NotImplementedError` unless it has them."""

    def __init__(self, framework_specific_info: Mapping[str, Any] | None = None) -> None:
        info = {} if framework_specific_info is None else framework_specific_info
        self.framework_specific_info = dict(as_mapping("framework_specific_info", info))

    @abstractmethod
    def quantize(self, tune_cfg: Mapping[str, Any], model: Any, dataloader: Any, /, q_func: Any = None) -> Any:
        """The model, calibrated on the loader and quantized as `tune_cfg` says."""

    @abstractmethod
    def evaluate(self, model: Any, dataloader: Any, /, postprocess: Any = None, metrics: Any = None) -> Any:
        """The result of the metric, or a list of them for several."""

    @abstractmethod
    def query_fw_capability(self, model: Any, /) -> dict[str, Any]:
        """What `tune_cfg` may choose from, under `optypewise` and `opwise`."""

    def inspect_tensor(self, model: Any, dataloader: Any, /, op_list: Sequence[Any] = ()) -> dict[str, Any]:
        raise self._lacks("inspect_tensor")

    def recover_tuned_model(self, model: Any, /, q_config: Mapping[str, Any]) -> Any:
        raise self._lacks("recover_tuned_model")

    def set_tensor(self, model: Any, tensor_dict: Mapping[str, Any]) -> Any:
        raise self._lacks("set_tensor")

    def save(self, model: Any, path: Any) -> None:
        model.save(path)

    def _lacks(self, method: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} has no {method}.")


def as_mapping(name: str, value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise checks.expected(name, "a dict", value)
    return value


class _Frameworks(Mapping[str, type[Adaptor]]):
    """A built-in adaptor is imported, and its framework with it, only when it is asked for."""

    def __init__(self) -> None:
        self.registered: dict[str, type[Adaptor]] = {}

    def __getitem__(self, name: str) -> type[Adaptor]:
        if name in _BUILT_IN:
            import_module(_BUILT_IN[name])
        if name not in self.registered:
            raise KeyError(
                f"There is no adaptor for {name!r}, only for {', '.join(self)}. Add one with adaptor_registry."
            )
        return self.registered[name]

    def __contains__(self, name: object) -> bool:
        return name in _BUILT_IN or name in self.registered

    def __iter__(self) -> Iterator[str]:
        return iter(_BUILT_IN | self.registered)

    def __len__(self) -> int:
        return len(_BUILT_IN | self.registered)


FRAMEWORKS = _Frameworks()
Kind = TypeVar("Kind", bound=type[Adaptor])


def adaptor_registry(cls: Kind) -> Kind:
    """A class decorator: `JaxAdaptor` becomes `FRAMEWORKS["jax"]`."""
    name = getattr(cls, "__name__", "").removesuffix(_SUFFIX).lower()
    if not (isinstance(cls, type) and issubclass(cls, Adaptor) and name and cls.__name__.endswith(_SUFFIX)):
        raise checks.expected("adaptor_registry's class", "a subclass of Adaptor that is named like JaxAdaptor", cls)
    if name in FRAMEWORKS and cls.__module__ != _BUILT_IN.get(name):
        raise checks.ArgumentError(f"There is already an adaptor for {name}. Give {cls.__name__} another name.")
    FRAMEWORKS.registered[name] = cls
    return cls
