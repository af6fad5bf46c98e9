"""Runs a copy of a float module under a function mode, and follows its channels from call to call."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from featherweight.engine.backends.torch.calls import Call, tensors_in
from featherweight.engine.backends.torch.shrinking import layer_rules, shape_rules, value_rules
from featherweight.engine.backends.torch.shrinking.labels import Label, Labels, Opaque, argument
from featherweight.engine.backends.torch.shrinking.ledger import Ledger, Reshape
from featherweight.engine.backends.torch.shrinking.shape_rules import Size
from featherweight.engine.backends.torch.walking import operators
from featherweight.engine.backends.torch.walking.attachment import clone
from featherweight.engine.backends.torch.walking.operators import Function, Operation, Product

Rule = Callable[[Labels, Operation], Label | list[Label] | None]

_POOLS = " ".join(f"{a}{b}_pool{n}d" for a in ("", "adaptive_") for b in ("avg", "max") for n in (1, 2, 3))
_RULES_BY_NAMES: dict[str, Rule] = {
    value_rules.ELEMENTWISE: value_rules.elementwise,
    "contiguous clone detach data to float double half bfloat16 type type_as cpu cuda": value_rules.unchanged,
    "dropout dropout1d dropout2d dropout3d alpha_dropout feature_alpha_dropout": value_rules.unchanged,
    "expand_as": value_rules.expand_as,
    f"interpolate {_POOLS}": value_rules.pool,
    "pad": value_rules.pad,
    "mean sum amax amin max min": value_rules.reduction,
    "softmax log_softmax": value_rules.softmax,
    "matmul bmm": value_rules.matmul,
    "scaled_dot_product_attention": value_rules.attention,
    shape_rules.MOVES: shape_rules.move,
    "getitem select narrow flip roll": shape_rules.select,
    "chunk split split_with_sizes": shape_rules.split,
    "glu": shape_rules.glu,
    "cat concat concatenate stack": shape_rules.concatenate,
    "batch_norm instance_norm": layer_rules.channel_norm,
    "layer_norm rms_norm": layer_rules.trailing_norm,
    "group_norm": layer_rules.group_norm,
    "prelu": layer_rules.prelu,
}
_RULES = {name: rule for names, rule in _RULES_BY_NAMES.items() for name in names.split()}
_READ_NO_VALUES = frozenset({"new_zeros", "new_ones", "new_full", "new_empty", "new_tensor", "is_cpu", "is_meta"})


def trace(module: nn.Module, calls: Sequence[Call]) -> Ledger:
    """In eval mode for each call, and in training mode for the first, which may reach more layers."""
    module, ledger = clone(module).eval(), Ledger()
    labels = Labels(module, ledger)
    _instrument(labels)
    for index, call in enumerate([*calls, calls[0]]):
        if index == len(calls):
            labels.is_training = True
            for child in module.modules():
                child.training = not isinstance(child, nn.modules.batchnorm._NormBase | nn.modules.dropout._DropoutNd)
        try:
            with quietly(), _Tracer(labels):
                result = call.map(torch.clone)(module)
        except Exception:
            if index == 0:
                raise
            ledger.passes.append(False)  # training often needs labels that the example lacks
            continue
        ledger.passes.append(True)
        for tensor in outputs_in(result):
            labels.pin(tensor, "they are outputs of the model")
    _pin_unreached(labels)
    return ledger


@contextmanager
def quietly() -> Iterator[None]:
    """Every pass draws the same random numbers, and the user's own sequence goes on as if there had been none."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), torch.inference_mode(False), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for generator in (torch.default_generator, *(torch.cuda.default_generators[i] for i in devices)):
            generator.manual_seed(0)
        yield


def outputs_in(result: Any) -> list[torch.Tensor]:
    """Also the attributes of a result that is a plain object."""
    return list(tensors_in(result)) or list(tensors_in(getattr(result, "__dict__", None)))


class _Tracer(TorchFunctionMode):
    def __init__(self, labels: Labels) -> None:
        super().__init__()
        self._labels = labels

    def __torch_function__(
        self, function: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        labels, operation = self._labels, _Operation(function, args, kwargs or {})
        if function in operators.METADATA or operation.name in _READ_NO_VALUES:
            return operation()
        tensors, rule = list(tensors_in((args, kwargs))), _RULES.get(operation.name)
        names = {name for tensor in tensors if (name := labels.name(tensor))}
        labels.reached |= names
        found, reason = None, None
        if names or any(map(labels.get, tensors)):
            try:  # before the call, which may overwrite its operands
                found = self._apply(rule, operation)
            except (Opaque, LookupError, TypeError, ValueError, RuntimeError) as error:  # or a rare form of the call
                reason = isinstance(error, Opaque) and str(error)
                reason = reason or f"they cannot be followed through {operation.name} in {labels.place}"
        result = operation()
        results = list(tensors_in(result))
        is_view = bool(results) and operation.target is None and all(map(labels.name, results))
        for tensor in tensors if reason and not is_view else ():  # a parameter's view is judged where it is used
            labels.pin(tensor, reason or "")
        for index, tensor in enumerate(results):
            labels.set(tensor, found[index] if isinstance(found, list) else found)
        if operation.name in ("view", "reshape", "unflatten") and results and not is_view:
            label = labels.get(result)
            labels.ledger.reshapes.append(Reshape(tuple(result.shape), label.axes if label else ()))
        return result

    def _apply(self, rule: Rule | None, operation: Operation) -> Label | list[Label] | None:
        if "out" in operation.kwargs:
            raise Opaque
        if operation.function in operators.PRODUCTS:
            product = Product.parse(operation.function, operation.args, operation.kwargs)
            if product and self._labels.name(product.weight):
                return layer_rules.layer(self._labels, product)
            if rule is None:
                raise Opaque(f"{self._labels.place} computes its weights on each call")
        if rule is None:
            raise Opaque
        return rule(self._labels, operation)


class _Operation(Operation):
    @property
    def name(self) -> str:
        """For a property such as `.T`, that of the property."""
        name = super().name
        return getattr(getattr(self.function, "__self__", None), "__name__", name) if name == "get" else name

    def __call__(self) -> Any:
        # Noise would hide the constants from a layer that only runs in training.
        if self.function in operators.DROPOUTS:
            return argument(self, 0, "input")
        return super().__call__()


def _instrument(labels: Labels) -> None:
    def enter(path: str, module: nn.Module, args: Any, kwargs: Any) -> None:
        labels.paths.append(path)
        for tensor in tensors_in((args, kwargs)):
            labels.show(tensor)

    def leave(module: nn.Module, args: Any, result: Any) -> None:
        labels.paths.pop()
        for tensor in tensors_in(result):
            labels.show(tensor)

    for path, module in labels.root.named_modules():
        if isinstance(module, torch.jit.ScriptModule):
            continue
        module.register_forward_pre_hook(partial(enter, path), with_kwargs=True, prepend=True)
        module.register_forward_hook(leave, always_call=True)
        for name, value in list(vars(module).items()):
            if type(value) is int and value > 1 and not type(module).__module__.startswith("torch.nn."):
                size = vars(module)[name] = Size(value)
                size.attribute = path, name


def _pin_unreached(labels: Labels) -> None:
    """A layer that never ran may take any tensor that the modules above it have in hand, if it is wide enough."""
    for name, parameter in labels.root.named_parameters():
        if name in labels.reached:
            continue
        labels.ledger.frozen[name] = "the example does not reach this layer"
        *parents, _ = name.split(".")
        groups = getattr(labels.root.get_submodule(".".join(parents)), "groups", 1)
        width = max(parameter.shape, default=1) * (groups if isinstance(groups, int) else 1)
        for depth in range(len(parents) + 1):
            for ids in labels.visible[".".join(parents[:depth])]:
                if len(set(ids.ravel().tolist())) <= width:
                    labels.ledger.pin(ids, f"the example does not reach {name}, which may read them")
