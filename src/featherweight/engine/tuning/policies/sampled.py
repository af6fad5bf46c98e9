"""Policies that treat the layers' modes as a space of points, and know nothing else about the model."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, product

import numpy as np

from featherweight.engine.core.extras import require
from featherweight.engine.core.graph import Mode
from featherweight.engine.tuning.policies.attempts import Attempts

_PACKAGES = {"tpe": ("optuna",), "bayesian": ("optuna", "torch")}  # Optuna's Gaussian process is written in torch


def require_packages(policy: str) -> None:
    for name in _PACKAGES.get(policy, ()):
        require(f"The strategy {policy}", [name], name)


def exhaustively(attempts: Attempts) -> None:
    """Every combination of modes, those that change the fewest layers first."""
    _try_all(attempts, _every_point(attempts))


def at_random(attempts: Attempts) -> None:
    """Each trial draws the share of layers to step back, then which they are, and how far each goes."""
    rng = np.random.default_rng(attempts.space.strategy.seed)

    def points() -> Iterator[dict[str, Mode]]:
        yield {}
        while not attempts.settled:
            share = rng.random()
            gentler = {name: attempts.modes(name)[1:] for name in attempts.layers if rng.random() < share}
            yield {name: modes[rng.integers(len(modes))] for name, modes in gentler.items()}

    _try_all(attempts, points())


def bayesian(attempts: Attempts) -> None:
    _optimize(attempts, "GPSampler")


def tpe(attempts: Attempts) -> None:
    _optimize(attempts, "TPESampler")


def _every_point(attempts: Attempts) -> Iterator[dict[str, Mode]]:
    for count in range(len(attempts.layers) + 1):
        for names in combinations(attempts.layers, count):
            for modes in product(*(attempts.modes(name)[1:] for name in names)):
                yield dict(zip(names, modes, strict=True))


def _try_all(attempts: Attempts, points: Iterable[Mapping[str, Mode]]) -> None:
    for modes in points:
        attempts.step_back(modes)
        if attempts.done:
            return


def _optimize(attempts: Attempts, sampler: str) -> None:
    import optuna

    def loss(modes: Mapping[str, Mode]) -> float:
        """From 1 to 2 for a miss, by its size, and below 1 for a pass, by how much of the model stepped back."""
        candidate, baseline = attempts.step_back(modes), attempts.bench.baseline
        if candidate and candidate.passed:
            return 1 - attempts.bench.ranking.quantized_share(candidate)
        shortfall = -attempts.margin(candidate) / (abs(baseline.score) or 1)
        return 1 + shortfall / (1 + shortfall) if math.isfinite(shortfall) else 2.0

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # the trials are logged already
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            study = optuna.create_study(sampler=getattr(optuna.samplers, sampler)(seed=attempts.space.strategy.seed))
        study.enqueue_trial(dict.fromkeys(attempts.layers, 0))
        while not attempts.done and not attempts.settled:
            trial = study.ask()
            # Modes are ordered, so they are integers and not categories.
            steps = {name: trial.suggest_int(name, 0, len(attempts.modes(name)) - 1) for name in attempts.layers}
            study.tell(trial, loss({name: attempts.modes(name)[step] for name, step in steps.items()}))
    finally:
        optuna.logging.set_verbosity(verbosity)
