"""What every door does to a language model: survey it once, then round it at any rung of its ladder."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from featherweight.engine.core.decoder import Decoder
from featherweight.engine.core.grouped import Grouped, stored_bytes
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.recipe import LayerChoice, Recipe
from featherweight.engine.core.scheme import Scheme
from featherweight.engine.core.store import TensorStore
from featherweight.engine.methods.language.survey import Methods, survey, survey_weights
from featherweight.engine.methods.language.sweep import Rounding, Sweep
from featherweight.engine.tuning.language.ladder import Rung, build_ladder


@dataclass(frozen=True)
class Quantized:
    recipe: Recipe
    rounding: Rounding
    weights: dict[str, Callable[[], Grouped]]
    """Reads each rounded layer's from the store."""


class Quantizer:
    def __init__(
        self,
        decoder: Decoder,
        windows: np.ndarray | None,
        options: Mapping[str, Sequence[Scheme | None]],
        methods: Methods,
        store: TensorStore,
        progress: Progress,
    ) -> None:
        """Each layer of `options` has a scheme among them, and the others stay in float. AWQ rescales the decoder."""
        self._decoder, self._options, self._methods, self._progress = decoder, options, methods, progress
        schemes = {name: sorted(filter(None, own), key=partial(self.size, name)) for name, own in options.items()}
        # The work is shared out above BLAS, whose threads would spin while torch's are at work.
        with threadpool_limits(1, "blas"):
            if windows is None:
                self.survey = survey_weights(decoder, schemes)
            else:
                self.survey = survey(decoder, windows, schemes, methods, progress)
        self._sweep, self._store = Sweep(decoder, windows, self.survey, methods, store), store

    def size(self, name: str, scheme: Scheme | None) -> int:
        return stored_bytes(scheme, *self._decoder.layers[name].shape[1:])

    def ladder(self, *, for_speed: bool = False) -> list[Rung]:
        """A token takes as long as its weights take to read, and of a mere table it reads one row."""

        def cost(name: str, scheme: Scheme | None) -> float:
            is_free = for_speed and self._decoder.layers[name].kind == "embedding"
            return self.size(name, scheme) * (0.01 if is_free else 1)

        return [rung for rung in build_ladder(self._options, self.survey.harms, cost) if any(rung.schemes.values())]

    def quantize(self, rung: Rung) -> Quantized:
        schemes = {name: scheme for name, scheme in rung.schemes.items() if scheme}
        with threadpool_limits(1, "blas"):
            rounding = self._sweep.run(schemes, self._progress)
        recipe = Recipe(
            layers={name: LayerChoice("weight_only", scheme) for name, scheme in schemes.items()},
            rescaling="smooth_folded" if self._methods.awq else "none",
            rounding="feedback" if self._methods.gptq else "nearest",
        )
        weights = {name: partial(self._read, schemes[name], key) for name, key in rounding.keys.items()}
        return Quantized(recipe, rounding, dict(weights))

    def describe(self, rung: Rung) -> str:
        counts = Counter[str]()
        for name, layer in self._decoder.layers.items():
            scheme = rung.schemes.get(name)
            counts[f"{scheme.bits} bits" if scheme else "float"] += layer.parameters
        return ", ".join(f"{count / counts.total():.0%} in {kind}" for kind, count in sorted(counts.items()))

    def _read(self, scheme: Scheme, key: str) -> Grouped:
        return Grouped(scheme, **self._store.get(key))
