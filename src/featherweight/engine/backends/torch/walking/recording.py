"""A walk that writes down the flow that it sees."""

from __future__ import annotations

from typing import Any

import torch

from featherweight.engine.backends.torch.calls import tensors_in
from featherweight.engine.backends.torch.walking import operators
from featherweight.engine.backends.torch.walking.attachment import Controller
from featherweight.engine.backends.torch.walking.flow import Flow
from featherweight.engine.backends.torch.walking.layout import Layout
from featherweight.engine.backends.torch.walking.operators import Operation, Product
from featherweight.engine.backends.torch.walking.sites import Site
from featherweight.engine.backends.torch.walking.walk import Link, Tag, Variable, Visit, Walk


class RecordingWalk(Walk):
    def __init__(self, controller: Controller, known: Flow) -> None:
        super().__init__(controller)
        self.known, self.seen = known, Flow()
        self._versions: dict[int, int | None] = {}

    def run_layer(self, site: Site, source: Variable, product: Product) -> torch.Tensor:
        return product(product.input, product.weight)

    def run_weight(self, site: Site, weight: torch.Tensor) -> torch.Tensor:
        """What a recurrent call gets in the place of one of its weight matrices."""
        return weight

    def run_link(self, link: Link) -> torch.Tensor:
        return link.operation()

    def layer(self, visit: Visit, product: Product) -> torch.Tensor:
        site = self._site(visit, product.form.kind, product.form.op, product.layout, product.weight)
        self.seen.inputs[site.name] = (str(visit.input.name),)
        return self.run_layer(site, visit.input, product)

    def recurrent(self, visits: dict[int, Visit], operation: Operation) -> Any:
        def replaced(tensor: torch.Tensor) -> torch.Tensor:
            if (visit := visits.get(id(tensor))) is None:
                self._expose(tensor)
                return tensor
            op, layout = operators.RECURRENT[operation.function], Layout("rows", tuple(tensor.shape))
            self.seen.inputs[visit.name] = (f"{visit.name}:in",)
            return self.run_weight(self._site(visit, "recurrent", op, layout, tensor), tensor)

        return operation.with_tensors(replaced)()

    def link(self, link: Link) -> torch.Tensor:
        self.seen.links[link.name], self.seen.inputs[link.name] = link.kind, link.inputs
        return self.run_link(link)

    def other(self, operation: Operation, tensors: list[torch.Tensor]) -> Any:
        for tensor in tensors:
            self._expose(tensor)
        return operation()

    def finish(self, result: Any) -> None:
        for tensor in tensors_in(result):
            self._expose(tensor)

    def tag(self, tensor: torch.Tensor) -> Tag | None:
        tag = super().tag(tensor)
        # A write through a view changes a tensor without naming it.
        return None if isinstance(tag, Variable) and self._versions.get(id(tensor)) != _version(tensor) else tag

    def set_tag(self, tensor: torch.Tensor, tag: Tag | None) -> None:
        super().set_tag(tensor, tag)
        if isinstance(tag, Variable):
            self._versions[id(tensor)] = _version(tensor)

    def _site(self, visit: Visit, kind: Any, op: str, layout: Layout, weight: torch.Tensor) -> Site:
        site = self.known.sites.get(visit.name)
        if site is None or site.layout != layout:
            site = Site.of(visit, kind, op, layout, weight)
        self.seen.sites[visit.name] = site
        return site

    def _expose(self, tensor: torch.Tensor) -> None:
        if isinstance(tag := self.tag(tensor), Variable) and tag.name and tag.follows_conv:
            self.seen.exposed.add(tag.name)


def _version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version
