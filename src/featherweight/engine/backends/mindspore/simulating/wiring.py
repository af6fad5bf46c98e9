"""A program as the core's graph, on which the one placement rule works."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from mindspore import nn

from featherweight.engine.backends.mindspore import operators
from featherweight.engine.backends.mindspore.following.program import Program, Ref, Step, refs_in
from featherweight.engine.core.graph import Graph, Layer, Node, Role, with_ends


@dataclass(frozen=True)
class Site:
    """One call of a layer, and the steps that alone read its result: a BatchNorm, then a ReLU."""

    step: Step
    layer: Layer
    batchnorm: Step | None
    relu: Step | None


def wire(program: Program, paths: Mapping[nn.Cell, str]) -> tuple[Graph, dict[str, Site]]:
    """A node has its step's output as its name. A layer's node ends after its BatchNorm, which export folds into it."""
    sizes: set[Ref] = set()
    inputs: dict[Step, tuple[Ref, ...]] = {}
    readers = defaultdict(list)
    for step in program.steps:
        tensors = tuple(ref for ref in step.inputs if ref not in sizes)
        if step.is_size:
            sizes.add(step.output)
            continue
        inputs[step] = tensors
        for ref in tensors:
            readers[ref].append(step)
    results = tuple(refs_in(program.result))

    def follower(step: Step) -> Step | None:
        found = readers[step.output]
        is_alone = len(found) == 1 and step.output not in results
        return found[0] if is_alone and found[0].only_argument == step.output else None

    sites, nodes, absorbed = {}, [], set()
    for step, tensors in inputs.items():
        name, names = step.output.name, tuple(ref.name for ref in tensors)
        if operators.is_layer(step.target) and step.target in paths and isinstance(step.only_argument, Ref):
            after = None if getattr(step.target, "activation_flag", False) else follower(step)
            batchnorm = after if after and operators.is_batchnorm(after.target) else None
            after = follower(batchnorm) if batchnorm else after
            relu = after if after and operators.operator_name(after.target) == "relu" else None
            sites[name] = Site(step, operators.describe(step.target, paths[step.target], names[0]), batchnorm, relu)
            nodes.append(Node(name, Role.LAYER, names, ((batchnorm or step).output.name,)))
            absorbed.add(batchnorm)
        elif step not in absorbed:
            nodes.append(Node(name, operators.role_of(step, tensors), names, (name,)))
    layers = with_ends({name: site.layer for name, site in sites.items()})
    return Graph(tuple(nodes), layers, tuple(ref.name for ref in results)), sites
