"""Builds the techniques of a config's `pruning.approach`: pruners by epoch, and pruners by step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from torch import nn

from featherweight.conf.dotdict import DotDict
from featherweight.conf.places import BadKey, suggestion
from featherweight.conf.pruner import Pruner as PrunerConfig
from featherweight.conf.schema_training import TILES
from featherweight.config import WeightPruningConfig, checks
from featherweight.engine.backends.torch.integers.converted import require_float
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.backends.torch.pruning.by_epoch import EpochPruner, EpochSchedule
from featherweight.engine.backends.torch.pruning.criteria import Criterion, Sensitivity
from featherweight.engine.backends.torch.pruning.pruner import Policy, Pruner
from featherweight.engine.backends.torch.pruning.weights import Weight
from featherweight.engine.backends.torch.ranks.sharding import require_whole
from featherweight.engine.core.masks import Limits
from featherweight.engine.core.patterns import Pattern
from featherweight.experimental.settings import Settings
from featherweight.quantization.log import Log
from featherweight.training.epoch_pruning import EpochPruning
from featherweight.training.pruning import PruningCallbacks

_BY_EPOCH, _BY_STEP = "pruning.approach.weight_compression", "pruning.approach.weight_compression_pytorch"
_STEP_OPTIONS = {
    "prune_type": "pruning_type",
    "names": "op_names",
    "excluded_names": "excluded_op_names",
    "prune_domain": "pruning_scope",
    "update_frequency_on_step": "pruning_frequency",
    "prune_layer_type": "pruning_op_types",
    "max_sparsity_ratio_per_layer": "max_sparsity_ratio_per_op",
    **{key: key for key in ("target_sparsity", "start_step", "end_step", "sparsity_decay_type", "parameters")},
}
_ONLY_BY_EPOCH = "start_epoch", "end_epoch", "update_frequency", "initial_sparsity", "method"
_ONLY_BY_STEP = (
    *("start_step", "end_step", "update_frequency_on_step", "prune_domain", "sparsity_decay_type"),
    *("excluded_names", "extra_excluded_names", "prune_layer_type", "max_sparsity_ratio_per_layer"),
)


def pruning_techniques(module: nn.Module, settings: Settings) -> list[object]:
    require_float(module)
    require_whole(module, "Pruning")
    # A section that names no pruner stands for one of all weights, which nobody should get by default.
    by_epoch, by_step = (settings[key] and settings.says(key) for key in (_BY_EPOCH, _BY_STEP))
    if not (by_epoch or by_step):
        raise settings.error("pruning.approach", f"Nothing says what to prune. Add {_BY_EPOCH}, with its pruners.")
    techniques: list[object] = []
    if by_epoch:
        pruners = []
        for key, config in _configs(settings, _BY_EPOCH, _ONLY_BY_STEP, "weight_compression_pytorch"):
            with settings.blaming(key):
                pruners.append(_by_epoch(module, key, config, settings.log))
        techniques.append(EpochPruning(pruners, settings.log))
    if by_step:
        options = []
        for key, config in _configs(settings, _BY_STEP, _ONLY_BY_EPOCH, "weight_compression"):
            with settings.blaming(key):
                options += WeightPruningConfig([_by_step(config)]).pruner_options()
        with settings.blaming(_BY_STEP):
            techniques.append(PruningCallbacks(module, WeightPruningConfig(options)))
    return techniques


def _configs(settings: Settings, section: str, idle: Sequence[str], other: str) -> Iterator[tuple[str, DotDict]]:
    """Each pruner's key, and its settings over the section's."""
    listed = settings[section].pruners
    for index, pruner in enumerate(listed or [PrunerConfig()]):
        config = DotDict(pruner.over(settings[section]))
        for name in filter(config.get, idle):
            settings.log.no_effect(f"{name} in {section}", f"it is for {other}")
        config.pattern = (config.pattern or "1x1").removeprefix(TILES)
        config.prune_type = config.prune_type or "basic_magnitude"
        yield f"{section}.pruners[{index}]" if listed else section, config


def _by_step(config: DotDict) -> dict[str, Any]:
    options = {option: config[key] for key, option in _STEP_OPTIONS.items() if key in config}
    return options | {
        "pruning_type": config.prune_type.removeprefix("basic_"),
        "pattern": config.pattern,
        "excluded_op_names": [*(config.excluded_names or ()), *(config.extra_excluded_names or ())],
    }


def _by_epoch(module: nn.Module, key: str, config: DotDict, log: Log) -> EpochPruner:
    kind, parameters, lasso = config.prune_type, dict(config.parameters or {}), 0.0
    if kind == "gradient_sensitivity" and parameters:
        raise BadKey(
            f"{key}.parameters",
            "Cutting heads and neurons out with gradient_sensitivity's parameters is not supported. Prune with the "
            "pattern mha or 1xchannel of weight_compression_pytorch, then call featherweight.shrink.",
        )
    if kind == "group_lasso":
        if (lasso := parameters.pop("alpha", None)) is None:
            raise BadKey(f"{key}.parameters", "group_lasso needs its weight, as in parameters: {alpha: 0.006}.")
        lasso = checks.number(0)("alpha", lasso)
        config.pattern = str(parameters.pop("pattern", config.pattern)).removeprefix(TILES)
    for name in parameters:
        log.no_effect(f"parameters[{name!r}]", f"{kind} has no such parameter")
    if config.method == "per_channel":
        log.no_effect("method: per_channel", "the weights of a tensor are ranked together")
    if (pattern := Pattern.parse(config.pattern)).heads:
        raise BadKey(f"{key}.pattern", "The pattern mha is for weight_compression_pytorch.")
    criterion = Sensitivity(times_weight=True, decay=1) if kind == "gradient_sensitivity" else Criterion()
    policy = Policy() if kind == "pattern_lock" else Policy(pattern, Limits(is_local=True))
    pruner = Pruner(module, _weights(module, f"{key}.names", config.names, log), criterion, policy, log.warn)
    spans = config.initial_sparsity, config.target_sparsity, config.start_epoch, config.end_epoch
    schedule = None if kind == "pattern_lock" else EpochSchedule(*spans, config.update_frequency or 1)
    return EpochPruner(pruner, schedule, config, lasso)


def _weights(module: nn.Module, key: str, names: Sequence[str] | None, log: Log) -> list[Weight]:
    """By exact name, or else every matrix and kernel. One that several layers share comes once."""
    known, found = dict(module.named_parameters(remove_duplicate=False)), dict[int, Weight]()
    for index, name in enumerate([without_wrappers(module, name) for name in names] if names else known):
        if name not in known:
            nearest = f"{name}.weight" if f"{name}.weight" in known else None
            hint = f"Did you mean {nearest}?" if nearest else suggestion(name, known)
            raise BadKey(f"{key}[{index}]", f"The model has no parameter {name}. {hint}")
        if nn.parameter.is_lazy(parameter := known[name]):
            raise BadKey(key, f"{name} has no values yet. Run the model once before pruning.")
        if parameter.dim() > 1 and parameter.is_floating_point() and parameter.numel():
            owner, _, attribute = name.rpartition(".")
            found.setdefault(id(parameter), Weight(name, module.get_submodule(owner), attribute))
        elif names:
            log.warn(f"{name} is not pruned: it is not a matrix or a kernel of floats.")
    return list(found.values())
