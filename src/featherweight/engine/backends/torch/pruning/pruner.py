"""One pruner: layers, a pattern, a criterion and limits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.pruning import coupling
from featherweight.engine.backends.torch.pruning.blocks import Blocks, Tiles, matrix_shape
from featherweight.engine.backends.torch.pruning.criteria import Criterion
from featherweight.engine.backends.torch.pruning.layers import Selection, Warn
from featherweight.engine.backends.torch.pruning.masking import Masking
from featherweight.engine.backends.torch.pruning.pooling import pooled
from featherweight.engine.backends.torch.pruning.weights import Weight
from featherweight.engine.backends.torch.ranks.peers import Peers
from featherweight.engine.core.channels import ChannelGroup
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.masks import Limits, choose, sparsity_of
from featherweight.engine.core.patterns import Pattern


@dataclass(frozen=True)
class Policy:
    pattern: Pattern = field(default_factory=Pattern)
    limits: Limits = field(default_factory=Limits)
    selection: Selection = field(default_factory=Selection)
    reduce: str = "mean"
    coupled: bool = False
    multiple: int = 1
    lasso: float = 0.0
    low_memory: bool = False


class Pruner:
    """Knows how to prune and not when: its caller has the schedule. What is pruned stays pruned."""

    def __init__(
        self, root: nn.Module, layers: Sequence[Weight], criterion: Criterion, policy: Policy, warn: Warn
    ) -> None:
        self.root, self.criterion, self.policy, self._layers, self._warn = root, criterion, policy, layers, warn
        self.peers = Peers(root, None)
        """Its driver puts those here that it has found."""
        self.spans_layers = policy.coupled or policy.pattern.heads
        self._groups: list[ChannelGroup] | None = None
        self.sets: Sequence[Blocks] = [] if self.spans_layers else self._tiles()
        self.reset()

    def reset(self) -> None:
        self.criterion.state = {}
        self.masking = Masking((x for blocks in self.sets for x in blocks.weights), low_memory=self.policy.low_memory)
        self._pruned = [np.zeros(blocks.extent.count, bool) for blocks in self.sets]
        self._goal: dict[str, torch.Tensor] = {}
        """The masks that a change in parts is on its way to."""

    @property
    def sparsity(self) -> float:
        """The share of the weights, or of the units if the blocks span layers."""
        if self.spans_layers:
            return sparsity_of([blocks.extent for blocks in self.sets], [int(x.sum()) for x in self._pruned])
        return self.masking.sparsity

    @property
    def reach(self) -> float:
        return self.policy.limits.reach([blocks.extent for blocks in self.sets])

    @property
    def needs_groups(self) -> bool:
        return self.spans_layers and self._groups is None and bool(self._layers)

    def take_groups(self, groups: Sequence[ChannelGroup], obstacles: Mapping[tuple[str, str], str]) -> None:
        """Of all the model's groups, those that the layers are in."""
        policy = self.policy
        side = "outputs" if policy.pattern.rows else "inputs"
        for reason, names in coupling.left_out(groups, policy.pattern, self._layers, obstacles).items():
            self._warn(f"The {side} of {', '.join(names)} are not pruned, since they could not be removed: {reason}.")
        self._use(coupling.pick_groups(self.root, groups, policy.pattern, self._layers, policy.selection))

    def see_calls(self, calls: Iterable[Call]) -> None:
        with pooled(self.criterion, self.peers.team, self.root):
            self.criterion.see_calls(self.root, list(self.masking.weights.values()), calls)

    @torch.no_grad()
    def see_gradients(self) -> bool:
        return self.criterion.see_gradients(self.sets)

    def regularize(self) -> None:
        for blocks in self.sets if self.policy.lasso else ():
            assert isinstance(blocks, Tiles)
            blocks.shrink_norms(self.policy.lasso)

    def lock(self) -> None:
        """Keeps the zeros that the weights have."""
        self.masking.set({name: weight.value != 0 for name, weight in self.masking.weights.items()})

    def prune_to(self, sparsity: float, parts_left: int = 1) -> None:
        """With several parts left, it chooses the blocks and zeroes an equal share of their weights, lowest first."""
        if not sparsity or not self.sets:
            return
        with torch.no_grad(), torch.autocast(self.sets[0].weights[0].value.device.type, enabled=False):
            weights, masking = self.masking.weights, self.masking
            scores = {name: self.criterion.of_weight(weight) for name, weight in weights.items()}
            goal = self._goal or self._choose(sparsity, scores)
            masks, self._goal = goal, {}
            if parts_left > 1:
                masks = {name: _part(masking.of(weights[name]), goal[name], scores[name], parts_left) for name in goal}
                self._goal = goal
            # The ranks' scores are alike, but unlike devices may break their ties in other ways.
            self.peers.agree([*map(torch.from_numpy, self._pruned), *masks.values(), *self._goal.values()])
            for name, mask in masks.items():
                self.criterion.repair(weights[name], mask.to(scores[name].device))
            if self.criterion.reads_calls:
                self.peers.agree(masking.parameters)
            masking.set(masks)
            masking.zero()

    def state(self) -> dict[str, Any]:
        return {
            "groups": None if self._groups is None else [coupling.group_state(group) for group in self._groups],
            "pruned": [torch.tensor(pruned) for pruned in self._pruned],
            "masks": _copies(self.masking.masks),
            "goal": _copies(self._goal),
            "scores": _copies(self.criterion.state),
        }

    def restore(self, state: Mapping[str, Any]) -> None:
        if state["groups"] is not None and self.spans_layers:
            self._use([coupling.group_from(group) for group in state["groups"]])
        elif self.spans_layers and not state["masks"]:  # from before the first call
            return self.reset()
        shapes = {name: weight.shape for name, weight in self.masking.weights.items()}
        saved = {name: mask.shape for name, mask in state["masks"].items()}
        for name in (name for name in shapes | saved if shapes.get(name) != saved.get(name)):
            raise InputError(f"The checkpoint's masks do not fit layer {name}. Resume with the same model and config.")
        if [len(x) for x in state["pruned"]] != [len(x) for x in self._pruned]:
            raise InputError("The checkpoint was pruned in another pattern. Resume with the same config.")
        self._pruned = [pruned.cpu().numpy().copy() for pruned in state["pruned"]]
        self._goal, self.criterion.state = _copies(state["goal"]), _copies(state["scores"])
        return self.masking.set(_copies(state["masks"]))

    def _tiles(self) -> list[Tiles]:
        found = []
        for layer in self._layers:
            if tiles := Tiles.of(layer, self.policy.pattern, self.policy.multiple):
                found.append(tiles)
            else:
                rows, columns = matrix_shape(layer)
                self._warn(f"Layer {layer.name} is not pruned: the pattern does not divide its {rows} x {columns}.")
        return found

    def _use(self, groups: list[ChannelGroup]) -> None:
        self._groups, self.sets = groups, coupling.units_of(self.root, groups, self.policy.multiple)
        self.reset()

    def _choose(self, sparsity: float, scores: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        how, limits = self.policy.reduce, self.policy.limits
        each = [[scores[weight.name] for weight in blocks.weights] for blocks in self.sets]
        ranks = [self.criterion.of_blocks(blocks, x, how) for blocks, x in zip(self.sets, each, strict=True)]
        # Scores of zero would empty such a layer, and magnitudes cannot be ranked among the others' scores.
        blind = [i for i, rank in enumerate(ranks) if rank is None]
        for i in blind:
            each[i] = [Criterion().of_weight(weight) for weight in self.sets[i].weights]
        self._warn_blind([self.sets[i].name for i in blind])
        arrays = [
            (self.sets[i].reduce(each[i], how) if rank is None else rank).cpu().numpy() for i, rank in enumerate(ranks)
        ]
        seen = [i for i in range(len(ranks)) if i not in blind]
        for chosen, scope in ((seen, limits), (blind, replace(limits, is_local=True) if seen else limits)):
            extents, before = [self.sets[i].extent for i in chosen], [self._pruned[i] for i in chosen]
            for i, pruned in zip(
                chosen, choose(extents, [arrays[i] for i in chosen], before, sparsity, scope), strict=True
            ):
                self._pruned[i] = pruned
        masks = {name: self.masking.of(weight) for name, weight in self.masking.weights.items()}
        for blocks, pruned, own in zip(self.sets, self._pruned, each, strict=True):
            # Within a block that loses only some weights, those that are gone stay the lowest.
            own = [score.masked_fill(~masks[x.name], -1) for x, score in zip(blocks.weights, own, strict=True)]
            for weight, mask in zip(blocks.weights, blocks.masks(torch.from_numpy(pruned), own), strict=True):
                masks[weight.name] = masks[weight.name] & mask
        return masks

    def _warn_blind(self, names: Sequence[str]) -> None:
        if names:
            cause = (
                "no finite gradient was seen. Call on_before_optimizer_step after backward, and exclude frozen layers"
                if self.criterion.reads_gradients
                else "no usable input was seen, which takes a Linear layer or a convolution that the model calls"
            )
            self._warn(f"Pruning {', '.join(names)} by magnitude instead: {cause}.")


def _part(mask: torch.Tensor, goal: torch.Tensor, scores: torch.Tensor, parts_left: int) -> torch.Tensor:
    leaving = (mask & ~goal.to(mask.device)).flatten().nonzero().flatten()
    lowest = scores.flatten()[leaving].argsort(stable=True)[: len(leaving) // parts_left]
    return mask.flatten().index_fill(0, leaving[lowest], False).view(mask.shape)


def _copies(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}
