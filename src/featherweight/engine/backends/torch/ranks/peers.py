"""The other ranks that train a module, found by seeing it run inside DistributedDataParallel.

A process group alone says nothing: one rank may train by itself, or each a model of its own.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from featherweight.engine.backends.torch.ranks import world_size
from featherweight.engine.backends.torch.ranks.board import Board
from featherweight.engine.backends.torch.ranks.likeness import shared_buffers
from featherweight.engine.backends.torch.ranks.sharding import require_whole
from featherweight.engine.backends.torch.ranks.team import Team
from featherweight.engine.backends.torch.ranks.writing import share

_logger = logging.getLogger("featherweight")


class Peers:
    """Collectives go only where every rank must come: to the steps of training. A copy starts with no peers.

    `purpose` names what needs whole parameters, if anything does.
    """

    def __init__(self, root: nn.Module, purpose: str | None, wrapper: nn.Module | None = None) -> None:
        self._root, self._purpose = root, purpose
        self._handles: dict[nn.Module, Any] = {}
        self._team: Team | None = None
        self._wrappers: list[nn.Module] = []
        self._is_checked = self._has_warned = self._is_ending = False
        self._steps = 0
        self.board: Board | None = None
        """From the first joint step on."""
        self.accumulates = False
        """Whether the last pass through the wrapper was under `no_sync`, so that no optimizer step follows it."""
        self.was_inside = False
        """Whether the last pass came through the wrapper, and so is one that every rank makes."""
        self.check()
        for module in (root if wrapper is None else wrapper).modules() if world_size() > 1 else ():
            if isinstance(module, DistributedDataParallel):
                self._join(module)

    @property
    def team(self) -> Team | None:
        """None in one process, and once training is ending."""
        return None if self._is_ending or not world_size() else self._team

    def check(self) -> None:
        if self._purpose:
            require_whole(self._root, self._purpose)

    def watch(self) -> None:
        """For a user of this class that does not see the module's calls, and so cannot call `notice` itself."""
        if world_size() and not self._handles:
            # On all parts until the wrapper is found, since the loop may call a part and not the whole.
            parts = [x for x in self._root.modules() if not isinstance(x, torch.jit.ScriptModule)]
            self._handles = {x: x.register_forward_pre_hook(_Hook(self), prepend=True) for x in parts}

    def detach(self, *, keep: Sequence[nn.Module] = ()) -> None:
        for module in [x for x in self._handles if x not in keep]:
            self._handles.pop(module).remove()

    def notice(self, entry: nn.Module | None = None) -> None:
        """At the start of a pass."""
        if not world_size() or torch._C._current_graph_task_id() != -1:  # a checkpoint's recomputation is no pass
            return
        if not self._is_checked:
            self.check()
            self._is_checked = True
        wrapper = DistributedDataParallel._get_active_ddp_module()
        self.was_inside = wrapper is not None and self._is_around(wrapper)
        if self.was_inside:
            self.accumulates = not wrapper.require_backward_grad_sync
            self._join(wrapper)
            if entry is not None and len(self._handles) > 2:
                self.detach(keep=(self._root, entry))

    def step(self) -> Team | None:
        """At a step of the optimizer, which every rank takes."""
        if team := self.team:
            self.board, self._steps = team.board, self._steps + 1
            share(self._root, self.board, self._steps)
        elif self._team is None and self._purpose and world_size() > 1:
            self._warn("the model did not run inside a DistributedDataParallel with other ranks")
        return team

    def after_backward(self, function: Callable[[], object]) -> None:
        """During a backward pass. The wrapper's own collectives have all begun by its end, on every rank."""
        torch.autograd.Variable._execution_engine.queue_callback(function)

    def agree(self, tensors: Sequence[torch.Tensor]) -> None:
        """Overwrites them with the first rank's."""
        if self.team:
            self.team.broadcast(tensors)
        elif self.board:
            self.board.hand_down(tensors)

    def end(self) -> None:
        """From here on nothing waits for another rank than the first, since scripts finish under `if rank == 0:`."""
        self.detach()
        self._wrappers = []
        if not self._is_ending:
            self._is_ending, self.accumulates = True, False
            self.agree(shared_buffers(self._root))

    def restart(self) -> None:
        self.detach()
        self._is_ending = self.accumulates = False

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handles": {}, "_team": None, "_wrappers": [], "board": None, "accumulates": False}

    def _is_around(self, wrapper: nn.Module) -> bool:
        """By its parameters, since it may wrap another object with the same ones."""
        if wrapper not in self._wrappers:
            if set(map(id, wrapper.parameters())).isdisjoint(map(id, self._root.parameters())):
                return False
            self._wrappers = [wrapper]
        return True

    def _join(self, wrapper: Any) -> None:
        if wrapper._join_config.enable:
            self._team = self.board = None
            self._warn("under join(), a rank that has run out of data takes no more steps")
        elif self._team is None and wrapper.process_group.size() > 1:
            self._team = Team(wrapper.process_group)

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            _logger.warning("%s is not kept the same across ranks: %s.", self._purpose or "Training", cause)
        self._has_warned = True


class _Hook:
    """In a copy of the module it does nothing."""

    def __init__(self, peers: Peers | None = None) -> None:
        self._peers = peers

    def __call__(self, module: nn.Module, args: Any) -> None:
        if self._peers and not torch.compiler.is_exporting():
            notice = self._peers.notice
            (torch.compiler.disable(notice) if torch.compiler.is_dynamo_compiling() else notice)(module)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _Hook, ()
