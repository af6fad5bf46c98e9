"""The component of pruning."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from featherweight.conf.config import Conf, PruningConf, Source
from featherweight.experimental.component import Component
from featherweight.experimental.inputs import Function
from featherweight.experimental.settings import Settings


class Pruning(Component):
    """Prunes the model in place while it trains. A script may also call the hooks from a loop that it runs itself."""

    pruning_func = Function("train_func")

    _conf_type = PruningConf
    _train_key = "pruning.train"
    _must_train = True

    def __init__(self, conf_fname_or_obj: Conf | Source = None) -> None:
        super().__init__(conf_fname_or_obj)

    @property
    def pruners(self) -> list[Any]:
        """Each has `config`, `masks`, `modules` and `sparsity`. There are none until the model is set."""
        lifecycle = self._start()
        return [
            x for technique in (lifecycle.techniques if lifecycle else ()) for x in getattr(technique, "pruners", ())
        ]

    def prepare(self) -> None:
        """Makes the pruners."""
        super().prepare()
        self._start()

    def get_sparsity_ratio(self) -> tuple[float, float, float]:
        """Zeros over the Linear and Conv weights, and over all parameters; and pruned blocks over the first."""
        module = self._module("get_sparsity_ratio")
        from featherweight.engine.backends.torch.pruning.ratios import sparsity_ratios

        return sparsity_ratios(module, [x.pruner for x in self.pruners])

    def __repr__(self) -> str:
        return "Pruning"

    def _check(self, settings: Settings) -> None:
        super()._check(settings)
        self._module("Pruning")

    def _techniques(self) -> Iterable[object]:
        if self._model is None:
            return []
        module = self._module("Pruning")
        from featherweight.experimental.pruners import pruning_techniques

        return [*pruning_techniques(module, self._settings()), *super()._techniques()]
