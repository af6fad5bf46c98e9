"""Turns a float module into one that holds integer weights and runs them."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import nn
from torch.nn.utils import parametrize

from featherweight.engine.backends.torch.integers.integer_walk import IntegerWalk
from featherweight.engine.backends.torch.integers.integer_weight import IntegerWeight, as_parameter
from featherweight.engine.backends.torch.integers.program import LayerProgram, Program
from featherweight.engine.backends.torch.integers.rounded import ARRAYS, Rounded
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.backends.torch.ranks.sharding import require_whole
from featherweight.engine.backends.torch.walking.attachment import Controller, check_module, clone, controller_of
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.sites import Site, standard_sites
from featherweight.engine.core.errors import InputError, require_version

PLAN_VERSION = 1
# In a converted module's state dict: the plan's JSON, as bytes in a tensor.
PLAN_KEY = "featherweight_plan"

_SAMPLED_WEIGHTS = 8


class Converted(Controller):
    def __init__(self, root: nn.Module, program: Program) -> None:
        super().__init__(root)
        self.program = program
        self.make_walk: Callable[[Converted, nn.Module], IntegerWalk] = IntegerWalk
        self._computed: dict[str, tuple[torch.Tensor, IntegerWeight]] = {}

    def start(self, entry: nn.Module) -> IntegerWalk:
        return self.make_walk(self, entry)

    def round_computed(self, name: str, weights: torch.Tensor, layout: Layout, layer: LayerProgram) -> IntegerWeight:
        """Weights that `forward` computes may depend on its arguments, so they are rounded again when they change."""
        known = self._computed.get(name)
        if torch.compiler.is_exporting() and known:
            return known[1]
        weights = weights.dequantize(keep=True) if isinstance(weights, IntegerWeight) else weights.detach()
        rows = weights.flatten(1)
        print_of = torch.cat([rows.sum(1, keepdim=True), rows[:, :_SAMPLED_WEIGHTS]], 1)
        is_alike = known and (known[1].shape, known[1].dtype, known[1].device) == (
            weights.shape,
            weights.dtype,
            weights.device,
        )
        if not known or not is_alike or not torch.equal(known[0], print_of):
            known = self._computed[name] = (
                print_of,
                as_parameter(Rounded.nearest(name, weights, layout, layer), weights),
            )
        return known[1]

    def plan(self) -> dict[str, Any]:
        weights = {name: x.rounded.header() for name, x in self.root.named_parameters() if isinstance(x, IntegerWeight)}
        return {"version": PLAN_VERSION, "weights": weights, **self.program.to_json()}

    def on_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        """Integers go under keys of their own, so that a float model can never take them for its weights."""
        stored = set()
        for name, weight in self.root.named_parameters(remove_duplicate=False):
            if isinstance(weight, IntegerWeight):
                state.pop(prefix + name, None)
                if id(weight) not in stored:
                    state.update({f"{prefix}{name}_{part}": x for part, x in weight.rounded.tensors().items()})
                stored.add(id(weight))
        state[prefix + PLAN_KEY] = encode_plan(self.plan())

    def on_load_state_dict(self, state: dict[str, Any], prefix: str, metadata: dict[str, Any]) -> None:
        if prefix + PLAN_KEY not in state:
            raise InputError("A converted model cannot take float weights. Load them into the float model instead.")
        self.program = take_integers(self.root, state, prefix)
        self._computed.clear()


def convert(
    root: nn.Module, sites: Iterable[Site], program: Program, rounded: Callable[[Site, torch.Tensor], Rounded]
) -> None:
    """In place. `rounded` gets a layer and the parameter that its weights come from."""
    readers = defaultdict(list)
    for site in sites:
        readers[site.source].append(site)
    weights = {}
    for source, group in readers.items():
        # A parameter that any layer needs exact stays in float, and its other readers round it as they run.
        if all(site.storage and program.layers[site.name].mode != "float" for site in group):
            weights[source] = rounded(max(group, key=lambda site: site.reaches_kernel), parameter(root, source))
    _replace_parameters(root, weights)
    attach(root, program)


def idle_layers(module: nn.Module) -> list[str]:
    """Torch's own layers that a converted module has in float because they never ran."""
    converted = converted_of(module)
    called = {re.split("[#@]", name)[0] for name in converted.program.layers} if converted else set()
    sites = (site for site in standard_sites(module) if site.name not in called)
    return [site.name for site in sites if not isinstance(module.get_parameter(site.source), IntegerWeight)]


def attach(root: nn.Module, program: Program) -> None:
    Converted(root, program)
    root.requires_grad_(False).eval()


def take_integers(root: nn.Module, state: MutableMapping[str, Any], prefix: str = "") -> Program:
    """Moves the integer weights of a converted module's state dict into `root`, leaving the rest to be loaded."""
    plan = decode_plan(state.pop(prefix + PLAN_KEY))
    weights = {}
    for name, header in plan["weights"].items():
        parts = {part: state.pop(key) for part in ARRAYS if (key := f"{prefix}{name}_{part}") in state}
        weights[name] = Rounded.from_tensors(header, parts)
        try:
            shape = tuple(parameter(root, name).shape)
        except AttributeError:
            raise InputError(f"The saved model has the weights {name}, and this model has none.") from None
        if shape != weights[name].layout.shape:
            raise InputError(f"The saved {name} has the shape {weights[name].layout.shape}, and this model's {shape}.")
    program = Program.from_json(plan)
    _replace_parameters(root, weights)
    for name, weight in root.named_parameters(remove_duplicate=False):
        if isinstance(weight, IntegerWeight):
            state[prefix + name] = weight
    return program


def encode_plan(plan: Mapping[str, Any]) -> torch.Tensor:
    return torch.frombuffer(bytearray(json.dumps(plan).encode()), dtype=torch.uint8)


def decode_plan(encoded: torch.Tensor, version: int = PLAN_VERSION) -> dict[str, Any]:
    plan = json.loads(encoded.cpu().numpy().tobytes())
    require_version("The saved model", plan["version"], version)
    return plan


def in_float(module: nn.Module) -> nn.Module:
    """A plain copy, with the real values of any integer weights."""
    module = clone(module)
    if controller := controller_of(module):
        controller.detach()
    integers = [weight for weight in module.parameters() if isinstance(weight, IntegerWeight)]
    _swap(module, {id(weight): nn.Parameter(weight.dequantize(), requires_grad=False) for weight in integers})
    return module


def converted_of(module: nn.Module) -> Converted | None:
    controller = controller_of(module)
    return controller if isinstance(controller, Converted) else None


def require_float(module: object) -> None:
    if any(isinstance(weight, IntegerWeight) for weight in check_module(module).parameters()) or converted_of(module):
        raise InputError("The model is already quantized. Pass the float model.")


def require_weights(module: nn.Module) -> None:
    """Before any long work. Only a pass can show whether they are used by layers."""
    require_float(module)
    require_whole(module, "Quantization")
    if not any(nn.parameter.is_lazy(weight) or weight.dim() >= 2 for weight in module.parameters()):
        raise InputError(
            f"The model has nothing to quantize: {type(module).__name__} holds no weight matrix or kernel."
        )


def parameter(root: nn.Module, name: str) -> torch.Tensor:
    """Also if a parametrization computes it, as it does in inference."""
    owner, _, attribute = name.rpartition(".")
    module = root.get_submodule(owner)
    with evaluating(module) if parametrize.is_parametrized(module) else nullcontext():
        weights = getattr(module, attribute)
    if not isinstance(weights, torch.Tensor):
        raise AttributeError(name)
    return weights.detach()


def _replace_parameters(root: nn.Module, weights: Mapping[str, Rounded]) -> None:
    replacements = {}
    for name, rounded in weights.items():
        owner, _, attribute = name.rpartition(".")
        module, new = root.get_submodule(owner), as_parameter(rounded, parameter(root, name))
        if parametrize.is_parametrized(module, attribute):
            _drop_parametrization(module, attribute)
            module._parameters[attribute] = new
        else:
            replacements[id(module._parameters[attribute])] = new
    _swap(root, replacements)


def _swap(root: nn.Module, replacements: Mapping[int, nn.Parameter]) -> None:
    """By `id`, so that tied parameters stay tied."""
    for module in root.modules():
        for name, old in list(module._parameters.items()):
            if id(old) in replacements:
                setattr(module, name, replacements[id(old)])


def _drop_parametrization(module: nn.Module, name: str) -> None:
    """torch's own function edits the module's class, which copies of the module share."""
    del module.parametrizations[name]
    kept = {key: x for key, x in vars(type(module)).items() if key not in (name, "__dict__", "__weakref__")}
    original = type(module).__bases__[0]
    module.__class__ = type(type(module).__name__, (original,), kept) if module.parametrizations else original
    if not module.parametrizations:
        del module.parametrizations
