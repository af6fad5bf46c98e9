"""`training.fit`: trains with quantization, and again with fewer layers in integers until the goal is met."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from featherweight.config import checks
from featherweight.engine.backends.mindspore import is_cell
from featherweight.engine.core.errors import OrderError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.recipe import LayerChoice
from featherweight.engine.core.roles import Artifact
from featherweight.training.manager import CompressionManager

if TYPE_CHECKING:
    from featherweight.model.torch_model import PyTorchModel
    from featherweight.quantization.module_tuning import ModuleTuning
    from featherweight.training.quantizing import AwareTraining

# To measure each layer's harm on.
_ROWS = 64


def fit(
    compression_manager: CompressionManager,
    train_func: Callable[[Any], Any],
    eval_func: Callable[[Any], Any] | None = None,
    eval_dataloader: Iterable[Any] | None = None,
    eval_metric: object = None,
    **kwargs: object,
) -> PyTorchModel | None:
    """The quantized model, which also becomes `compression_manager.model`, or None if no trial met the goal.

    Each trial calls `train_func` on the user's own module, from the weights that it had at first, and converts a copy.
    The module ends with those weights again. Without an evaluator there is one trial.
    """
    manager = checks.instance_of(CompressionManager)("compression_manager", compression_manager)
    if is_cell(manager.model):
        raise checks.ArgumentError(
            "fit tunes PyTorch modules. Train a MindSpore cell yourself, between on_train_begin and on_train_end."
        )
    if not callable(train_func):
        raise checks.expected("train_func", "a function that trains the model", train_func)
    if manager.conf.quantization is None:
        raise checks.ArgumentError(
            "fit tunes quantization, so it needs a QuantizationAwareTrainingConfig among the manager's confs. "
            "To prune or distil alone, call train_func yourself."
        )
    if manager.callbacks.ended:
        raise OrderError("This manager's model is finished. Call prepare_compression on the float model, then fit.")
    from featherweight.quantization.module_tuning import ModuleTuning

    module, technique = manager.model.unwrapped, manager.techniques["quantization"]
    log = technique.log
    for name in kwargs:
        log.no_effect(name, "fit has no such option")
    result = None
    with closing(Scratch()) as scratch:
        evaluator = eval_func, eval_dataloader, eval_metric
        tuning = ModuleTuning(module, technique.conf, evaluator, scratch, log, trains=True)
        tuning.read_curvature_from(eval_dataloader)
        trials = _Trials(manager, train_func)
        train = tuning.crew.shared(trials.train)
        try:
            result = tuning.lead(lambda: _search(tuning, technique, train, trials.converted))
        finally:
            trials.finish(result)
    return result


def _search(
    tuning: ModuleTuning,
    technique: AwareTraining,
    train: Callable[[Mapping[str, LayerChoice]], object],
    converted: Callable[[], Any],
) -> PyTorchModel | None:
    from featherweight.engine.backends.torch.samples import recording

    calls, limits = tuning.score_original(_ROWS), technique.conf.tuning_criterion

    def trial(choices: Mapping[str, LayerChoice]) -> Artifact:
        with recording(technique.simulation.root, 0 if calls else _ROWS) as trained_on:
            train(choices)
        calls.extend(trained_on)
        return tuning.save(converted())

    first, result = tuning.try_once(lambda: trial({}))
    # Every policy but this one starts with the config's own choices, which have just been trained.
    spent = tuning.tuner.strategy.policy == "conservative"
    trained = [first] if first and not spent else []
    if result is None and calls and (limits.max_trials > 1 or first is None):
        goal = replace(tuning.tuner.goal, kind="integers", max_scored=limits.max_trials - spent)
        return tuning.search(
            calls, technique.space, goal=goal, train=lambda x: trained.pop() if trained else trial(x.layers)
        )
    if result is None:
        tuning.give_up()
    return result


class _Trials:
    def __init__(self, manager: CompressionManager, train_func: Callable[[Any], Any]) -> None:
        self._manager, self._train_func, self._module = manager, train_func, manager.model.unwrapped
        self._quantizing = manager.techniques["quantization"]
        self._quantizing.restart(self._module, {})
        self._start, self._trained = copy.deepcopy(self._module.state_dict()), None
        self._was_training = self._module.training

    def train(self, choices: Mapping[str, LayerChoice]) -> None:
        callbacks = self._manager.callbacks
        self._rewind(choices)
        self._quantizing.converts = False
        callbacks.holds_end = True
        callbacks.on_train_begin()
        self._trained = self._train_func(self._manager.model.model)
        callbacks.holds_end = False
        callbacks.on_train_end()

    def converted(self) -> Any:
        return self._quantizing.converted_copy(self._trained)

    def finish(self, result: PyTorchModel | None) -> None:
        """Without a result, the manager is as it was before."""
        self._rewind({})
        self._quantizing.converts = True
        self._module.train(self._was_training)
        if result is not None:
            self._quantizing.simulation.detach()
            self._manager.model = result
            self._manager.callbacks.begun = self._manager.callbacks.ended = True

    def _rewind(self, choices: Mapping[str, LayerChoice]) -> None:
        for technique in self._manager.techniques.values():
            if technique is not self._quantizing:
                technique.restart()
        self._module.load_state_dict(self._start)
        self._module.zero_grad()
        self._quantizing.restart(self._module, choices)
        self._manager.callbacks.restart(self._manager.callbacks.techniques)
