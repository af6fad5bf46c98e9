"""What a script sets on a component: functions, a metric, and loaders, which the config may describe instead."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

from featherweight.config import checks
from featherweight.data import DataLoader, Datasets
from featherweight.data.dummy import EndlessDummy
from featherweight.data.transforms import TRANSFORMS, Compose
from featherweight.experimental import common
from featherweight.experimental.settings import Settings
from featherweight.quantization.rows import check_loader

if TYPE_CHECKING:
    from featherweight.experimental.component import Component


class _Input(property):
    """A property that knows its name."""

    _get: Callable[..., Any]
    _set: Callable[..., None]

    def __init__(self) -> None:
        super().__init__(self._get, self._set)

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def _store(self, component: Any, name: str, value: Any) -> None:
        """What `pre_process` made from the old value is dropped, so that `execute` makes it again."""
        component._given[name] = value
        for stale in "train_func", "fit":
            getattr(component, "_made", {}).pop(stale, None)


class Function(_Input):
    """An attribute that can be set and, as in 2.x, not read. `stands_for` makes it another name of that one."""

    def __init__(self, stands_for: str = "") -> None:
        super().__init__()
        self._stands_for = stands_for

    def _set(self, component: Any, function: Callable[[Any], Any] | None) -> None:
        if function is not None and not callable(function):
            raise checks.expected(self._name, "a function of the model", function)
        self._store(component, self._stands_for or self._name, function)

    def _get(self, component: Component) -> Any:
        raise checks.ArgumentError(f"{self._name} can be set and not read. Keep the function in a variable.")


class Checked(_Input):
    """An attribute that stores what `check` makes of its value."""

    def __init__(self, check: Callable[[Any], Any]) -> None:
        super().__init__()
        self._check = check

    def _set(self, component: Component, value: Any) -> None:
        self._store(component, self._name, None if value is None else self._check(value))

    def _get(self, component: Component) -> Any:
        return component._input(self._name)


class Loader(_Input):
    """A component's attribute. The config's loader is made on first use, so a path that nothing reads may be wrong."""

    def __init__(self, section: str) -> None:
        """In `section`, {train} stands for that of the component's loop."""
        super().__init__()
        self._section = section

    def _set(self, component: Component, loader: Any) -> None:
        if loader is not None and not isinstance(loader, common.DataLoader):
            check_loader(loader, self._name)
            if isinstance(loader, Iterator) and not hasattr(loader, "batch_size") and self._name != "calib_dataloader":
                raise checks.ArgumentError(f"{self._name} is read many times, and a generator cannot be. Pass a list.")
        self._store(component, self._name, loader)
        component._made.pop(self._name, None)

    def _get(self, component: Component) -> Any:
        given = component._input(self._name)
        if given is not None and not isinstance(given, common.DataLoader):
            return given
        if self._name not in component._made:
            if (framework := component.framework) is None:
                return given
            key = f"{self._section.format(train=component._train_key)}.dataloader"
            made = given.for_framework(framework) if given else _described(component._settings(), key, framework)
            if made is None:
                return None
            component._made[self._name] = made
        return component._made[self._name]


class Kept(_Input):
    """Another name for an input. A function can be read by it: the script's, or else the one made from the config."""

    def __init__(self, stands_for: str) -> None:
        super().__init__()
        self._stands_for = stands_for

    def _set(self, component: Component, value: Any) -> None:
        setattr(component, self._stands_for, value)

    def _get(self, component: Component) -> Any:
        if not isinstance(getattr(type(component), self._stands_for), Function):
            return getattr(component, self._stands_for)
        return component._input(self._stands_for) or component._made.get(self._stands_for)


class FirstBatches:
    """Starts afresh on each pass, as its loader does."""

    def __init__(self, loader: Iterable[Any], count: int) -> None:
        self._loader, self._count = loader, count
        self.batch_size = getattr(loader, "batch_size", None)

    def __iter__(self) -> Iterator[Any]:
        return islice(self._loader, self._count)


def limited(loader: Any, settings: Settings, key: str) -> Any:
    """To the number of batches at that key, if it is above 0."""
    if (count := settings[key] or 0) > 0:
        return FirstBatches(loader, count)
    dataset = getattr(loader, "dataset", None)
    if isinstance(getattr(dataset, "_samples", dataset), EndlessDummy):
        raise settings.error(key, f"dummy_v2 is endless, so {key} must give the number of batches.")
    return loader


def _described(settings: Settings, key: str, framework: str) -> Any:
    if (section := settings[key]) is None:
        return None
    ((name, arguments),) = section.pop("dataset").items()
    steps, datasets = section.pop("transform", None), Datasets(framework)
    for part, names, known in (("dataset", [name], list(datasets)), ("transform", steps or (), TRANSFORMS)):
        for other in (x for x in names if x not in known):
            message = f"{other} is not built in. Choose from {', '.join(known)}, or set a dataloader in the script."
            raise settings.error(f"{key}.{part}.{other}", message)
    with settings.blaming(f"{key}.dataset.{name}"):
        dataset = datasets[name](**arguments, transform=Compose(framework, steps) if steps else None)
    with settings.blaming(key):
        return DataLoader(framework, dataset, **section)
