"""Pruning of a PyTorch module, as a technique of the lifecycle."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from itertools import combinations
from typing import Any

import torch

from featherweight.config import WeightPruningConfig, checks
from featherweight.config.checks import ArgumentError
from featherweight.engine.backends.torch.accumulation import FirstStep
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import require_float
from featherweight.engine.backends.torch.names import without_wrappers
from featherweight.engine.backends.torch.pruning.joint import JointPruning
from featherweight.engine.backends.torch.pruning.listening import Listener, backward_passes
from featherweight.engine.backends.torch.pruning.pooling import pooled
from featherweight.engine.backends.torch.pruning.scheduled import ScheduledPruner
from featherweight.engine.backends.torch.ranks.sharding import require_whole
from featherweight.engine.backends.torch.samples import kept
from featherweight.engine.backends.torch.shrinking.groups import Obstacles, coupled_groups
from featherweight.engine.backends.torch.walking.attachment import check_module
from featherweight.engine.core.errors import require_version
from featherweight.engine.core.masks import TOLERANCE
from featherweight.quantization.batches import calls_from
from featherweight.quantization.log import Log
from featherweight.training.pruners import AT_ONCE, build_pruner, log_sparsity

STATE_VERSION = 1
# Of one step, which may accumulate gradients over many calls.
_MOST_CALLS = 8


class PruningCallbacks:
    """With a `dataloader`, sparse_gpt and retrain_free prune when training begins, whatever their steps.

    `wrapper` is the DistributedDataParallel around the module, if there is one yet.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        conf: WeightPruningConfig,
        dataloader: Iterable[Any] | None = None,
        loss_func: Callable[..., Any] | None = None,
        wrapper: torch.nn.Module | None = None,
    ) -> None:
        require_float(check_module(module))
        require_whole(module, "Pruning")
        self.module, self.conf, self.log = module, checks.instance_of(WeightPruningConfig)("conf", conf), Log()
        self._dataloader, self._loss_func = dataloader, loss_func
        has_data = dataloader is not None
        self.pruners = [build_pruner(module, x, self.log, has_data=has_data) for x in conf.pruner_options()]
        self.peers = JointPruning(module, self.pruners, wrapper)
        self._calls: list[Call] = []
        self._first_step = FirstStep(module)
        self._hook: torch.utils.hooks.RemovableHandle | None = None
        if conf.example_inputs is not None:
            self._find_groups(Call.of(conf.example_inputs), is_joint=False)
        self._warn_early()

    def restart(self) -> None:
        """Back to step 0, with nothing pruned. The weights are the caller's to restore."""
        self._stop_listening()
        self.peers.restart()
        self.log, self._first_step = Log(), FirstStep(self.module)
        for pruner in self.pruners:
            pruner.restart()

    def detach(self) -> None:
        self.peers.detach()
        self._stop_listening()

    def on_train_begin(self, dataloader: Iterable[Any] | None = None) -> None:
        self.peers.check()
        self.peers.meet()
        loader = self._dataloader if dataloader is None else dataloader
        if loader is not None and self._needs_groups:
            self._find_groups(next(calls_from(loader, self.module, "dataloader"))[0])
        for pruner in self.pruners:
            if pruner.schedule is None:
                pruner.catch_up()
            elif pruner.next and pruner.config["pruning_type"] in AT_ONCE:
                self._prune_from(loader, pruner)
        self._listen()

    def on_step_begin(self) -> None:
        self.peers.meet()
        for pruner in self.pruners:
            pruner.begin_step()
        self._first_step.begin_batch()

    def on_before_optimizer_step(self) -> None:
        if self.peers.accumulates:
            return
        self._first_step.end()  # any batches before this one only accumulated
        self.peers.meet()
        self._use_calls()
        for pruner in self.pruners:
            pruner.before_optimizer()

    def on_after_optimizer_step(self) -> None:
        if self.peers.accumulates:
            for pruner in self.pruners:
                pruner.pruner.masking.hold()
            return
        is_held = self._first_step.holds_back()
        self.peers.meet()
        self._use_calls()
        if is_held:
            for pruner in self.pruners:
                pruner.score_only()
            return
        self._count_doubtful()
        self.peers.step()
        for pruner in self.pruners:
            pruner.after_optimizer()
        self._listen()

    def on_train_end(self) -> None:
        self.peers.end()
        self._use_calls()
        self._stop_listening()
        self._count_doubtful()
        for pruner in self.pruners:
            pruner.finish()
        self.report()

    def report(self) -> None:
        for pruner in self.pruners:
            log_sparsity(self._name(pruner), pruner, self.log)

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values. Take it between two steps."""
        return {"version": STATE_VERSION, "pruners": [pruner.state() for pruner in self.pruners]}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if isinstance(state, Mapping):
            require_version("The checkpoint's pruning state", state.get("version", STATE_VERSION), STATE_VERSION)
        if not isinstance(state, Mapping) or not {"version", "pruners"} <= state.keys():
            raise ArgumentError("Expected the state of pruning, as state_dict returned it. Is this another run's?")
        if len(state["pruners"]) != len(self.pruners):
            raise ArgumentError(
                f"The checkpoint has {len(state['pruners'])} pruners, and the config {len(self.pruners)}. "
                "Resume with the same config."
            )
        for pruner, saved in zip(self.pruners, state["pruners"], strict=True):
            pruner.restore(_by_own_names(self.module, saved))
        self._calls, self._first_step = [], FirstStep(self.module)
        if any(pruner.step for pruner in self.pruners):
            self._first_step.end()
        self._listen()

    def __repr__(self) -> str:
        return "Pruning Callbacks"

    @property
    def _needs_groups(self) -> bool:
        return any(x.pruner.needs_groups for x in self.pruners)

    def _name(self, pruner: ScheduledPruner) -> str:
        return "Pruning" if len(self.pruners) == 1 else f"Pruner {self.pruners.index(pruner)}"

    def _count_doubtful(self) -> None:
        steps = self._first_step.end()
        for pruner in self.pruners:
            pruner.step += steps

    def _warn_early(self) -> None:
        for x in (x for x in self.pruners if not x.pruner.needs_groups):
            target = x.config["target_sparsity"]
            if not x.pruner.sets:
                self.log.warn(f"{self._name(x)} will stay at 0% sparsity: {x.shortfall(target)}.")
            elif x.schedule and (reach := x.pruner.reach) < target - TOLERANCE:
                self.log.warn(
                    f"{self._name(x)} cannot reach its target of {target:.1%}: max_sparsity_ratio_per_op and the "
                    f"pattern allow {reach:.1%} at most. Raise that limit, or choose a finer pattern."
                )
        for (i, first), (j, second) in combinations(enumerate(self.pruners), 2):
            is_grouped = first.pruner.spans_layers and second.pruner.spans_layers
            if not is_grouped and (shared := [name for name in first.masks if name in second.masks]):
                self.log.warn(f"Pruners {i} and {j} both prune {', '.join(shared)}, which will have the zeros of both.")

    def _find_groups(self, call: Call, *, is_joint: bool = True) -> None:
        if self._needs_groups:
            obstacles: Obstacles = {}
            groups = coupled_groups(self.module, call.on_device_of(self.module), obstacles)
            if is_joint and (team := self.peers.team):  # another rank's call may take another branch
                groups, obstacles = team.from_first((groups, obstacles))
            for pruner in (x.pruner for x in self.pruners if x.pruner.needs_groups):
                pruner.take_groups(groups, obstacles)
            self._warn_early()

    def _prune_from(self, loader: Iterable[Any] | None, scheduled: ScheduledPruner) -> None:
        pruner = scheduled.pruner
        # The loop's own loader comes without a loss, so retrain_free then takes the loop's gradients.
        if loader is None or not pruner.sets or (pruner.criterion.reads_gradients and self._dataloader is None):
            return
        self._stop_listening()
        batches = calls_from(loader, self.module, "dataloader")
        if pruner.criterion.reads_calls:
            scheduled.see_calls(call.on_device_of(self.module) for call, _ in batches)
        else:
            with pooled(pruner.criterion, self.peers.team, self.module):
                for _ in backward_passes(self.module, pruner.masking.parameters, batches, self._loss_func):
                    pruner.see_gradients()
        scheduled.prune_at_once()

    def _listen(self) -> None:
        """The hook is on the model only while a pruner has use for its calls."""
        if not any(x.needs_calls for x in self.pruners):
            self._stop_listening()
        elif self._hook is None:
            self._hook = Listener(self._hear).attach(self.module)

    def _stop_listening(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._hook, self._calls = None, []

    def _hear(self, call: Call) -> None:
        # Any call shows the groups, but only training data may shape the weights.
        is_wanted = torch.is_grad_enabled() and bool(self._readers())
        if len(self._calls) < (_MOST_CALLS if is_wanted else int(self._needs_groups)):
            self._calls.append(kept(call, device=None))

    def _readers(self) -> list[ScheduledPruner]:
        return [x for x in self.pruners if x.pruner.criterion.reads_calls and x.is_watching]

    def _use_calls(self) -> None:
        if calls := self._calls:
            self._stop_listening()
            self._find_groups(calls[0])
            for pruner in self._readers():
                pruner.see_calls(call.on_device_of(self.module) for call in calls)
            self._listen()


def _by_own_names(module: torch.nn.Module, state: Mapping[str, Any]) -> dict[str, Any]:
    """An earlier release named the layers after the wrapper that `prepare_pruning` was given."""

    def renamed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {renamed(key): renamed(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(renamed, value))
        return without_wrappers(module, value) if isinstance(value, str) else value

    return renamed(state) if any(without_wrappers(module, name) != name for name in state["masks"]) else dict(state)
