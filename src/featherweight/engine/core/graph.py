"""A model as methods see it: layers with weights, and the data flow between them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Literal

import numpy as np

from featherweight.engine.core.arrays import Array
from featherweight.engine.core.window import Window

Mode = Literal["static", "dynamic", "weight_only", "bf16", "fp16", "float"]
INTEGER_MODES: tuple[Mode, ...] = ("static", "dynamic")
HALF_MODES: tuple[Mode, ...] = ("bf16", "fp16")
LayerKind = Literal["conv", "conv_transpose", "linear", "embedding", "recurrent"]
# Smaller tables are usually exact lookups, such as anchors or palettes.
SMALLEST_EMBEDDING = 4096


class Role(Enum):
    """What a node means to a run of integer kernels."""

    LAYER = auto()
    CLAMP = auto()
    """A ReLU or a clip: a quantizer after it does its work."""
    SELECT = auto()
    """Moves or picks values, so its output can keep its input's quantizer."""
    MIX = auto()
    """Has an integer kernel, and needs a quantizer of its own: an add, an average pool, a concat."""
    OTHER = auto()


@dataclass(frozen=True)
class Node:
    name: str
    role: Role
    inputs: tuple[str, ...]
    """The tensors whose values it reads, constants apart."""
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Layer:
    """A product with constant weights, and its bias."""

    name: str
    kind: LayerKind
    op: str
    input: str
    shape: tuple[int, int, int]
    """Groups, output channels per group, and weights per output channel."""
    weights: Callable[[], np.ndarray]
    """Reads them in that shape. A convolution's run by kernel position, then by input channel."""
    bias: Callable[[], np.ndarray | None]
    modes: tuple[Mode, ...]
    """What the back end can write for it, most aggressive first."""
    restriction: str | None = None
    """Why no integer kernel is among the modes."""
    window: Window | None = None
    positions: int = 1
    """How often it is applied to one example batch."""
    observable: bool = False
    """Whether its input can be streamed and read as vectors."""
    rescales_freely: bool = False
    """Whether scaling its input's channels can be folded into what computes them."""
    upstream: str | None = None
    """The layer that would absorb those scales, if it is a layer."""
    source_names: tuple[str, ...] = ()
    """What its node and its weights are called in the user's model."""
    aliases: frozenset[str] = frozenset()
    """Names by which a runtime's kernel may refer to it."""
    ends: tuple[Literal["first", "last"], ...] = ()
    """Which ends it is of the model's convolutions and matrix products, in execution order."""
    source_types: tuple[str, ...] = ()
    """What else than `op` its type is called in the user's model."""
    in_body: bool = False
    """Whether it is inside a branch or a loop."""
    to_device: Callable[[np.ndarray], Array] = np.asarray
    """Sends an array to where its weights are, for work that is worth doing there."""

    @property
    def parameters(self) -> int:
        return math.prod(self.shape)

    @property
    def work(self) -> int:
        """Multiply-adds for one example batch."""
        return 0 if self.kind == "embedding" else self.parameters * self.positions

    @property
    def is_depthwise(self) -> bool:
        return self.kind == "conv" and self.shape[1:] == (1, self.taps)

    @property
    def taps(self) -> int:
        return math.prod(self.window.kernel) if self.window else 1

    @property
    def output_window(self) -> Window | None:
        """Reads its output as vectors."""
        return self.window and Window.pointwise(len(self.window.kernel))

    def modes_from(self, mode: Mode) -> tuple[Mode, ...]:
        """That mode, and the gentler ones that the layer can step back to."""
        return (mode, "float") if mode in HALF_MODES else self.modes[self.modes.index(mode) :]

    def per_weight(self, per_channel: np.ndarray) -> np.ndarray:
        """Spreads one value per input channel so that it broadcasts against the weights."""
        return np.tile(per_channel.reshape(self.shape[0], 1, -1), self.taps)

    def per_channel(self, per_weight: np.ndarray) -> np.ndarray:
        """Sums one value per weight by the input channel that it multiplies."""
        return per_weight.sum(1).reshape(self.shape[0], self.taps, -1).sum(1).ravel()


@dataclass(frozen=True)
class Bundle:
    """Units that some layers make and one layer alone reads, so that any of them can be cut out."""

    name: str
    """The layer that reads them."""
    makers: tuple[str, ...]
    result: str
    """The tensor to keep as it was: the reader's output, or the residual sum that takes it."""
    is_residual: bool
    """If so, the whole of it can go."""
    kind: Literal["heads", "neurons", "channels"]
    units: int
    width: int
    """How many of the reader's input channels a unit has."""

    @property
    def layers(self) -> tuple[str, ...]:
        return *self.makers, self.name


@dataclass(frozen=True)
class Merge:
    """A place after an attention, from which the model can go on with fewer tokens."""

    name: str
    layer: str
    """The one that reads the attention's output."""
    reads: tuple[str, ...]
    """The tensors by which the tokens are chosen."""
    later: tuple[str, ...]
    """The layers that then have less to do."""


@dataclass(frozen=True)
class Picture:
    """The image that a layer reads, in a model that could do with a smaller one."""

    name: str
    layer: str
    sides: tuple[int, int]
    stride: int
    """How many pixels apart the values of the coarsest map are."""
    spare: int
    """How many pixels a side can lose before some map is empty."""


def first_factor(layer: str) -> str:
    """The name of the first of the two layers that replace one. The second keeps the old name."""
    return f"{layer}/factor"


def unit_channels(units: np.ndarray, width: int) -> np.ndarray:
    return (units[:, None] * width + np.arange(width)).ravel()


def with_ends(layers: dict[str, Layer]) -> dict[str, Layer]:
    """Marks the first and the last product of layers that are in execution order."""
    layers = dict(layers)
    if products := [name for name, layer in layers.items() if layer.kind not in ("embedding", "recurrent")]:
        layers[products[0]] = replace(layers[products[0]], ends=("first",))
        layers[products[-1]] = replace(layers[products[-1]], ends=(*layers[products[-1]].ends, "last"))
    return layers


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    """In execution order. A layer's node has the layer's name."""
    layers: dict[str, Layer]
    outputs: tuple[str, ...]
    output_parts: dict[str, np.ndarray] = field(default_factory=dict)
    """For an output that joins several tensors: each element's part number, broadcastable against it."""
    bundles: Callable[[], Sequence[Bundle]] = tuple
    """Finds them, in execution order."""
    merges: Callable[[], Sequence[Merge]] = tuple
    pictures: Callable[[], Sequence[Picture]] = tuple

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for tensor in dict.fromkeys(node.inputs):
                readers[tensor].append(node)
        return readers

    def live_at(self, name: str) -> list[str]:
        """The tensors that are made before that node, and read by it or later."""
        place = next(index for index, node in enumerate(self.nodes) if node.name == name)
        wanted = {tensor for node in self.nodes[place:] for tensor in node.inputs} | set(self.outputs)
        return [tensor for node in self.nodes[:place] for tensor in node.outputs if tensor in wanted]

    @property
    def work(self) -> int:
        return sum(layer.work for layer in self.layers.values())
