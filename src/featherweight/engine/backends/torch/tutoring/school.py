"""Distils one teacher into its cut copies."""

from __future__ import annotations

import math
import shutil
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.torch.tutoring.network import Network
from featherweight.engine.backends.torch.tutoring.syllabus import DECISION, Syllabus
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.roles import Format
from featherweight.engine.core.signature import Arrays
from featherweight.engine.core.store import TensorStore
from featherweight.engine.core.target import processor
from featherweight.engine.core.tuition import Lessons, NotTrainable, Roundings
from featherweight.engine.data.metrics import fidelity_db

# In the units of `Product.parameters`, for a student whose outputs are all noise. Less noise takes smaller steps.
_RATE = 0.08
_WARM_UP, _ROUNDED_FROM = 0.05, 0.85
_STATES_WEIGHT = 10.0
_RECENT_STEPS = 50
_CACHE_BYTES, _CACHED_BATCHES = 4e9, 1500
# The share of a student's noise that bfloat16 may add.
_COARSE_NOISE = 0.05
# How close torch must come to the runtime. A student may choose among tokens, where a near tie can go either way.
_SAME_DB, _ALIKE_DB = 40, 15
_SIZING_BATCHES, _TINY = 6, 1e-12


class TorchSchool:
    def __init__(self, teacher: Format, lessons: Lessons, held_out: Sequence[Arrays], store: TensorStore) -> None:
        self._lessons, self._held_out, self._store = lessons, held_out, store
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self._scratch, self._keys = Scratch(), dict[int, str]()
        self._cache = TensorStore(self._scratch.path)
        self._room = min(_CACHE_BYTES, shutil.disk_usage(self._scratch.path).free / 4)
        self._is_coarse: bool | None = None
        with torch.inference_mode(False), torch.no_grad():
            self._teacher = self._network(teacher, _SAME_DB)
            some = held_out[:: math.ceil(len(held_out) / _SIZING_BATCHES)]
            self._syllabus = Syllabus(self._teacher, some, self._room / min(lessons.count, _CACHED_BATCHES))

    def teach(self, student: Format, roundings: Roundings, shares: Iterable[float]) -> Arrays:
        with torch.inference_mode(False), torch.enable_grad():
            network = self._network(student, _ALIKE_DB)
            reshaped = self._reshaped(network)
            first_exam = self._examine(network, reshaped)
            before = _means(first_exam)
            if not _TINY < self._noise(before) < math.inf:
                return {}
            self._choose_precision(self._noise(before))
            try:
                self._train(network, reshaped, before, roundings, shares)
            except RuntimeError as error:  # as when memory runs out, which must not cost the search its result
                raise NotTrainable(f"training failed in torch ({error})") from error
            last_exam = self._examine(network, reshaped)
        weights = self._weights(before, states=0)
        if _is_clearly_worse(_totals(first_exam, weights), _totals(last_exam, weights)):
            return {}
        return {key: x for product in network.products.values() for key, x in product.arrays().items()}

    def _network(self, model: Format, least_db: float) -> Network:
        """Checked against the runtime, so that no operator that is misread here gets trained on."""
        network, batch, names = Network(model, self._store, self._device), self._held_out[0], model.graph.outputs
        expected = next(model.stream(names, [batch]))
        with torch.no_grad():
            found = {name: x.cpu().numpy() for name, x in network.run(batch, names).items()}
        is_alike = all(name in found and found[name].shape == expected[name].shape for name in names)
        if not is_alike or not fidelity_db([{name: expected[name] for name in names}], [found]) >= least_db:
            raise NotTrainable("the model gives other outputs in torch than in the runtime")
        return network

    def _train(
        self,
        network: Network,
        reshaped: set[str],
        before: dict[str, float],
        roundings: Roundings,
        shares: Iterable[float],
    ) -> None:
        products, weights, lessons = network.products, self._weights(before, _STATES_WEIGHT), self._shuffled()
        parameters = self._parameters(network)
        optimizer = torch.optim.AdamW(parameters, betas=(0.9, 0.98), eps=1e-12, weight_decay=0, fused=True)
        rate, wanted = _RATE * min(self._noise(before), 1) ** 0.5, [x for x in self._syllabus.names if x in weights]
        norms = deque[float](maxlen=_RECENT_STEPS)
        for share in shares:
            optimizer.param_groups[0]["lr"] = rate * min(share / _WARM_UP, (1 - share) / (1 - _WARM_UP))
            if share >= _ROUNDED_FROM:
                for name in products.keys() & roundings.choices.keys():
                    products[name].rounding = roundings.choices[name], name in roundings.limited
            for index, batch in islice(lessons, self._lessons.per_step):
                answers = self._answers(index, batch)
                with self._precision(bool(self._is_coarse)):
                    found = network.run(batch, wanted)
                loss = _total(self._syllabus.distances(found, answers, reshaped), weights)
                if torch.is_tensor(loss) and loss.requires_grad and loss.isfinite():
                    loss.backward()
            norm = torch.nn.utils.get_total_norm([x.grad for x in parameters if x.grad is not None])
            if norm.isfinite():  # a finite loss may have no slope, as at the square root of zero
                _clip_to_usual(parameters, norm, norms)
                optimizer.step()
            optimizer.zero_grad()
        for product in products.values():
            product.rounding = None

    def _parameters(self, network: Network) -> list[torch.Tensor]:
        for product in network.products.values():
            product.seen = []
        with torch.no_grad(), self._precision(bool(self._is_coarse)):
            for _, batch in islice(self._shuffled(), _SIZING_BATCHES * self._lessons.per_step):
                network.run(batch, ())
        return [x for product in network.products.values() for x in product.parameters()]

    def _shuffled(self) -> Iterator[tuple[int, Arrays]]:
        """Without end, and in the same order for every student, which so finds the most answers cached."""
        rng, is_empty = np.random.default_rng(0), True
        while True:
            for index in rng.permutation(self._lessons.count).tolist():
                if (batch := self._lessons.read(index)) is not None:
                    is_empty = False
                    yield index, batch
            if is_empty:
                raise NotTrainable("every row of --data is also scored, which leaves none to learn from")

    def _answers(self, index: int, batch: Arrays) -> Arrays:
        """Once the cache is full, further batches are computed each time."""
        if index in self._keys:
            return self._cache.get(self._keys[index])
        with self._precision(bool(self._is_coarse)):
            answers = self._syllabus.answers(batch, index)
        if (size := sum(x.nbytes for x in answers.values())) <= self._room:
            self._keys[index], self._room = self._cache.put(answers), self._room - size
        return answers

    @cached_property
    def _exam(self) -> list[str]:
        """The cache's keys for the held-out batches. They are made before the teacher is narrowed."""
        return [self._cache.put(self._syllabus.answers(batch, 0)) for batch in self._held_out]

    def _reshaped(self, network: Network) -> set[str]:
        """The last held-out batch has the longest rows."""
        with torch.no_grad():
            found = network.run(self._held_out[-1], self._syllabus.names)
        return self._syllabus.reshaped(found, self._cache.get(self._exam[-1]))

    def _examine(self, network: Network, reshaped: set[str], *, is_coarse: bool = False) -> list[dict[str, float]]:
        """Its distances from the exact teacher on each held-out batch."""
        found = []
        for batch, key in zip(self._held_out, self._exam, strict=True):
            with torch.no_grad(), self._precision(is_coarse):
                tensors = network.run(batch, self._syllabus.names)
            distances = self._syllabus.distances(tensors, self._cache.get(key), reshaped)
            found.append({name: distance.item() for name, distance in distances.items()})
        return found

    def _noise(self, distances: Mapping[str, float]) -> float:
        return float(np.mean([distances.get(name, 0) for name in self._syllabus.outputs]))

    def _weights(self, before: Mapping[str, float], states: float) -> dict[str, float]:
        """Each kind of distance starts at its weight, whatever its units. A state that is all noise is unrelated."""
        related = [name for name in self._syllabus.states if before.get(name, math.inf) < 1]
        kinds = (self._syllabus.outputs, 1.0), ([DECISION], 1.0), (related, states)
        totals = [(names, weight, sum(before.get(name, 0) for name in names)) for names, weight in kinds]
        return {name: weight / total for names, weight, total in totals if total > _TINY for name in names}

    def _choose_precision(self, noise: float) -> None:
        """Once, since the cached answers depend on it."""
        if self._is_coarse is None:
            on_cpu = self._device.type == "cpu"
            is_quick = "_bf16" in processor()[1] if on_cpu else torch.cuda.is_bf16_supported(False)
            coarse = self._noise(_means(self._examine(self._teacher, set(), is_coarse=True))) if is_quick else math.inf
            self._is_coarse = coarse < _COARSE_NOISE * noise
            for product in self._teacher.products.values() if self._is_coarse else ():
                product.narrow(torch.bfloat16)

    def _precision(self, is_coarse: bool) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=is_coarse)


def _clip_to_usual(parameters: Sequence[torch.Tensor], norm: torch.Tensor, norms: deque[float]) -> None:
    """To the median of recent steps. A row whose answer flips can give a gradient ten times the usual one."""
    norms.append(float(norm))
    torch.nn.utils.clip_grads_with_norm_(parameters, float(np.median(norms)), norm)


def _means(exam: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for batch in exam for name in batch)
    return {name: float(np.nanmean([batch[name] for batch in exam if name in batch])) for name in names}


def _is_clearly_worse(before: np.ndarray, after: np.ndarray) -> bool:
    """By two standard errors over the batches, or twice as far.

    A smaller rise says nothing of other rows: a few flipped answers make most of the distance, and the cuts were
    chosen to do well on these very rows.
    """
    before, after = (x[np.isfinite(before)] for x in (before, after))
    if not len(after) or not np.isfinite(after).all():
        return True
    error = (after - before).std() / math.sqrt(max(len(after) - 1, 1))
    return bool((after - before).mean() >= min(2 * error, before.mean()))


def _totals(exam: Sequence[Mapping[str, float]], weights: Mapping[str, float]) -> np.ndarray:
    return np.array([_total(batch, weights) for batch in exam])


def _total(distances: Mapping[str, Any], weights: Mapping[str, float]) -> Any:
    return sum(weights[name] * distance for name, distance in distances.items() if name in weights)
