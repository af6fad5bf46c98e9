"""All the ways in which one model can do less, and the rewrites that a recipe's cuts come to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise

from featherweight.engine.core.executor import Batches
from featherweight.engine.core.graph import first_factor
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import Recipe, Rewrite
from featherweight.engine.core.roles import Format
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.cutter import Cutter
from featherweight.engine.methods.dial import Setting
from featherweight.engine.methods.factorer import Factorer
from featherweight.engine.methods.resolution import resizing, resolution
from featherweight.engine.methods.token_shares import merging, token_dial


class Dials:
    def __init__(self, model: Format, batches: Batches, store: TensorStore, progress: Progress) -> None:
        self.model, self._store, graph = model, store, model.graph
        self.cutter = Cutter(model, batches, store, progress)
        # A layer's rank is an alternative to its bundle's width, so it may have only one bundle.
        owners = Counter(name for bundle in self.cutter.bundles.values() for name in bundle.layers)
        self.factorer = Factorer(
            model, (x for x in graph.layers.values() if owners[x.name] < 2), batches, store, progress
        )
        self.merges = {merge.name: merge for merge in graph.merges()}
        dials = [*map(self.cutter.dial, self.cutter.bundles), *map(self.factorer.dial, self.factorer.layers)]
        dials += [token_dial(model, merge, store) for merge in self.merges.values()]
        places = {node.name: index for index, node in enumerate(graph.nodes)}
        self.by_name = {dial.name: dial for dial in sorted(dials, key=lambda dial: places[dial.layers[-1]])}
        """In execution order."""
        self._pictures = {picture.name: picture for picture in graph.pictures()}
        self.resolutions = {name: resolution(picture) for name, picture in self._pictures.items()}
        self.settings: dict[str, Setting] = {**self.resolutions, **self.by_name}

    def rivals(self, names: Collection[str]) -> dict[str, list[str]]:
        """Among the names: for each bundle, the ranks of its layers."""
        ranks = {layer.name: name for name, layer in self.factorer.layers.items() if name in names}
        bundles = (bundle for name, bundle in self.cutter.bundles.items() if name in names)
        return {x.name: found for x in bundles if (found := [ranks[name] for name in x.layers if name in ranks])}

    def factors(self, cuts: Collection[str]) -> dict[str, str]:
        """For each layer that the cuts split, the new layer before it."""
        return {x.name: first_factor(x.name) for name, x in self.factorer.layers.items() if name in cuts}

    def turned(self, recipe: Recipe, widths: Mapping[str, int]) -> Recipe:
        """With these cuts for its own, but for its image's size. Both factors of a layer are quantized as it was."""
        widths = {name: recipe.cuts[name] for name in self.resolutions if name in recipe.cuts} | dict(widths)
        cuts = {name: width for name, width in widths.items() if width < self.settings[name].widths[0]}
        firsts = {first: recipe.layers[name] for name, first in self.factors(cuts).items() if name in recipe.layers}
        return replace(recipe, cuts=cuts, layers=recipe.layers | firsts)

    def rewrites(self, cuts: Mapping[str, int], *, repair: bool = True) -> tuple[Rewrite, ...]:
        """Tokens and pixels come last, since the repair compares the two models place by place."""
        units, ranks, tokens, pixels = (
            {name: width for name, width in cuts.items() if name in known}
            for known in (self.cutter.bundles, self.factorer.layers, self.merges, self.resolutions)
        )
        rewrites = [*self.cutter.repaired(units)] if units and repair else [self.cutter.cut(units)] if units else []
        rewrites += [self.factorer.factoring(ranks)] if ranks else []
        rewrites += [merging(tokens, self._store)] if tokens else []
        return (*rewrites, *(resizing(self._pictures[name], kept, self._store) for name, kept in pixels.items()))

    def problem_with(self, cuts: Mapping[str, int]) -> str | None:
        for name, width in cuts.items():
            if (dial := self.settings.get(name)) is None:
                return f"keeps {width} units before {name}, and this model has nothing to cut there"
            # A layer at its full rank is one that is not listed.
            if width not in (allowed := dial.widths[dial.kind == "ranks" :]):
                unit = {"ranks": " ranks at", "tokens": "% at", "pixels": "% at"}.get(dial.kind, " units before")
                return f"keeps {width}{unit} {name}, which can keep {allowed}"
        for bundle, ranks in self.rivals(cuts).items():
            return f"has both {bundle} and {ranks[0]} among its cuts, and only one of them can be made"
        shares = [(name, cuts[name]) for name in self.merges if name in cuts]
        rising = [name for (_, had), (name, kept) in pairwise(shares) if kept > had]
        return f"keeps more tokens at {rising[0]} than are left by then" if rising else None

    def described(self, cuts: Mapping[str, int]) -> list[str]:
        lines, bundles = [], self.cutter.bundles.values()
        for kind in dict.fromkeys(bundle.kind for bundle in bundles):
            counts = [(x.units - cuts.get(x.name, x.units), x.units) for x in bundles if x.kind == kind]
            gone, units = map(sum, zip(*counts, strict=True))
            lines += [f"{gone:,} of {units:,} {kind} cut"] * bool(gone)
        if count := len(self.factors(cuts)):
            lines.append(f"{count} {'layer' if count == 1 else 'layers'} in low rank")
        if percents := [f"{cuts[name]}%" for name in self.merges if name in cuts]:
            lines.append(f"tokens merged to {', then '.join(percents)}")
        return lines + [f"images shrunk to {cuts[name]}% of their pixels" for name in self.resolutions if name in cuts]
