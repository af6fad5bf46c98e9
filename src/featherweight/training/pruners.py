"""Builds a pruner from the options of the 2.x API."""

from __future__ import annotations

import torch

from featherweight.config.checks import ArgumentError
from featherweight.config.pruning import PROGRESSIVE, Options
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.backends.torch.pruning.by_epoch import EpochPruner
from featherweight.engine.backends.torch.pruning.criteria import CRITERIA, Criterion
from featherweight.engine.backends.torch.pruning.curvature import Curvature
from featherweight.engine.backends.torch.pruning.layers import Selection
from featherweight.engine.backends.torch.pruning.pruner import Policy, Pruner
from featherweight.engine.backends.torch.pruning.scheduled import ScheduledPruner
from featherweight.engine.core.masks import Limits
from featherweight.engine.core.patterns import Pattern
from featherweight.engine.core.sparsity_schedule import StepSchedule
from featherweight.quantization.log import Log

AT_ONCE = "sparse_gpt", "retrain_free"
"""With a dataloader, these need no training."""


def build_pruner(module: torch.nn.Module, options: Options, log: Log, *, has_data: bool) -> ScheduledPruner:
    kind = options.pruning_type.removesuffix(PROGRESSIVE)
    names, excluded = (
        [without_wrappers(module, pattern, anchor="^") for pattern in patterns]
        for patterns in (options.op_names, options.excluded_op_names)
    )
    selection = Selection(names, excluded, options.pruning_op_types, kind in ("block_mask", "retrain_free"))
    layers = selection.find(module, log.warn)
    if options.backend not in (None, "pytorch"):
        log.no_effect("backend", "the model is pruned in PyTorch")
    if kind == "pattern_lock":
        policy = Policy(selection=selection, low_memory=options.low_memory_usage)
        return ScheduledPruner(Pruner(module, layers, Criterion(), policy, log.warn), None, options)
    criterion = Curvature() if kind == "sparse_gpt" else CRITERIA[kind]()
    schedule, policy = _schedule(options), _policy(options, selection)
    span = options.end_step - options.start_step
    if 0 < span < options.pruning_frequency and not (kind == "sparse_gpt" or (has_data and kind in AT_ONCE)):
        log.warn(
            f"pruning_frequency={options.pruning_frequency} is more than the {span} steps from start_step to end_step, "
            f"so all pruning comes at once, at step {options.start_step}. Lower it to prune gradually."
        )
    if criterion.reads_gradients and not schedule.last.step and not (has_data and kind in AT_ONCE):
        raise ArgumentError(
            f"{kind} scores by gradients, and the schedule ends at step 0, before there are any. Set end_step above 0 "
            "and to pruning_frequency or more, or prune at once with pruning_type='magnitude'."
        )
    _log_unused(options, schedule, policy, log)
    return ScheduledPruner(Pruner(module, layers, criterion, policy, log.warn), schedule, options)


def log_sparsity(name: str, pruner: ScheduledPruner | EpochPruner, log: Log) -> None:
    """As a warning if it is not what was asked for."""
    target = pruner.config["target_sparsity"]
    reached = f"{name} reached {pruner.sparsity:.1%} sparsity"
    reached += f" of a target of {target:.1%}" if pruner.schedule else ""
    if reason := pruner.shortfall(target):
        log.warn(f"{reached}: {reason}.")
    else:
        log.note(f"{reached}.")


def _schedule(options: Options) -> StepSchedule:
    return StepSchedule(
        min(options.target_sparsity, options.max_sparsity_ratio_per_op),
        options.start_step,
        options.start_step if options.pruning_type == "sparse_gpt" else options.end_step,
        options.pruning_frequency,
        options.sparsity_decay_type,
        options.pruning_type.endswith(PROGRESSIVE),
    )


def _policy(options: Options, selection: Selection) -> Policy:
    return Policy(
        Pattern.parse(options.pattern),
        Limits(options.min_sparsity_ratio_per_op, options.max_sparsity_ratio_per_op, options.pruning_scope == "local"),
        selection,
        options.criterion_reduce_type,
        options.coupled,
        options.channel_multiple,
        options.reg_coeff if options.reg_type else 0.0,
        options.low_memory_usage,
    )


def _log_unused(options: Options, schedule: StepSchedule, policy: Policy, log: Log) -> None:
    if schedule.is_progressive and (schedule.frequency == 1 or schedule.last.step == schedule.start):
        log.no_effect(PROGRESSIVE, "it needs pruning_frequency above 1, and two updates or more")
    if options.pruning_type == "sparse_gpt" and options.end_step != options.start_step:
        log.no_effect("end_step", "sparse_gpt prunes once, at start_step")
    if bool(options.reg_type) != bool(options.reg_coeff):
        log.no_effect("Regularization", "it needs both reg_type='group_lasso' and a reg_coeff above 0")
    if policy.lasso and not schedule.last.step:
        log.no_effect("group_lasso", "it acts until the last mask update, which is at step 0")
    if policy.multiple > 1 and not policy.pattern.is_channels:
        log.no_effect("channel_multiple", f"the pattern {options.pattern} prunes no channels")
