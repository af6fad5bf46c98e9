"""Puts a PyTorch module before the one tuner, for `quantization.fit` and for `training.fit`."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from featherweight.config import checks
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.backends.torch.arrays import device_of, free_bytes, is_host
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.halved import halved_of
from featherweight.engine.backends.torch.hessian import mean_curvatures
from featherweight.engine.backends.torch.integers.converted import converted_of, idle_layers, in_float
from featherweight.engine.backends.torch.model import TorchModel
from featherweight.engine.backends.torch.ranks.likeness import fingerprint
from featherweight.engine.backends.torch.runtime import TorchRuntime
from featherweight.engine.backends.torch.samples import SIGNATURE, Calls, kept, recording, single_rows
from featherweight.engine.backends.torch.saving import read_state, restored, save_module
from featherweight.engine.backends.torch.walking.sites import standard_sites
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.recipe import LayerChoice, Recipe
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.target import resolve_target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.data.metrics.fidelity import MAX_DB
from featherweight.engine.pipeline.source import Source
from featherweight.engine.tuning.space import Space
from featherweight.engine.tuning.trial import Outcome, Trial
from featherweight.metric import BaseMetric
from featherweight.model.torch_model import PyTorchModel
from featherweight.quantization.batches import calls_from, run_metric
from featherweight.quantization.crew import Crew, ranks_in
from featherweight.quantization.evaluation import Evaluator
from featherweight.quantization.log import Log
from featherweight.quantization.strategies import HESSIAN_LOSS
from featherweight.quantization.tuner import Tuner
from featherweight.quantization.workspace import config_text

_CURVATURE_BATCHES = 2
# One to calibrate, one to convert or to evaluate, and about as much again for their activations.
_COPIES = 3
# Fewer bits are asked for at a known cost, which the default floor on SQNR would only undo.
_FEWEST_CHECKED_BITS = 7


class ModuleTuning:
    """Every model that an evaluator gets is a copy, loaded from a saved file onto the device of the user's own."""

    def __init__(
        self,
        module: torch.nn.Module,
        conf: QuantConfig,
        evaluator: Evaluator,
        scratch: Scratch,
        log: Log,
        *,
        trains: bool = False,
    ) -> None:
        """The ranks share a search if they have the same config and module. Training makes its weights alike."""
        team = ranks_in("fit", lambda: config_text(conf) + fingerprint(module, with_values=not trains))
        self.crew = Crew(team, lambda path: (path, path.with_suffix(".json")))
        self._module, self._scratch, self._log = in_float(module), scratch, log
        self._on_load: Callable[[torch.nn.Module], object] = lambda module: None
        self.tuner = Tuner(conf, "pytorch", evaluator, self.load, self._run_metric, log, self.crew)
        self.target, arguments = resolve_target(None), conf.tuning_criterion.strategy_kwargs or {}
        self._loss: Any = arguments.get(HESSIAN_LOSS)
        self._confidence_batches = arguments.get("confidence_batches") or _CURVATURE_BATCHES

    @cached_property
    def original(self) -> Artifact:
        return self.save(self._module)

    @cached_property
    def on_cpu(self) -> torch.nn.Module:
        return in_float(self._module).cpu().eval()

    @cached_property
    def device(self) -> torch.device:
        """Where calibration and rounding run: on the module's GPU, if it has one and that has room for copies."""
        parameters = list(self._module.parameters())
        if is_host(device := device_of(self._module)) or any(x.device != device for x in parameters):
            return torch.device("cpu")
        if free_bytes(device) < _COPIES * 4 * sum(x.numel() for x in parameters):
            self._log.warn(f"Calibration runs on the CPU, since {device} has no room for {_COPIES} float32 copies.")
            return torch.device("cpu")
        return device

    def copy_on_device(self) -> torch.nn.Module:
        return in_float(self._module).to(self.device).eval()

    def save(self, module: torch.nn.Module) -> Artifact:
        return save_module(module, self._scratch.path / f"{uuid.uuid4().hex}.safetensors")

    def lead(self, search: Callable[[], PyTorchModel | None]) -> PyTorchModel | None:
        """Only the first rank calls `search`, and every rank gets its result."""
        return self.crew.run(search, lambda x: self.save(x.unwrapped).path, lambda path: PyTorchModel(self.load(path)))

    def read_curvature_from(self, loader: Iterable[Any] | None) -> None:
        """If the strategy has a loss of the user's, which needs labelled rows."""
        if self._loss is None or self.tuner.strategy.policy != "hawq_v2":
            return
        if loader is None or isinstance(loader, Iterator):
            raise checks.ArgumentError(
                f"{HESSIAN_LOSS} needs labels, from a dataloader that can be read again. Pass one, or leave it out."
            )

        def curvature() -> dict[str, float]:
            batches = islice(calls_from(loader, self.on_cpu, "the dataloader"), self._confidence_batches)
            labelled = [(kept(call), label) for call, label in batches]
            return mean_curvatures(self.on_cpu, labelled, self._loss, self.tuner.strategy.seed)

        self.tuner.strategy = replace(self.tuner.strategy, curvature=curvature)

    def score_original(self, rows: int) -> list[Call]:
        """Returns the first calls that the evaluator made."""
        seen: list[list[Call]] = []
        with ExitStack() as stack:
            self._on_load = lambda module: seen.append(stack.enter_context(recording(module, rows)))
            if self.tuner.evaluate:
                self.tuner.evaluate(self.original.path, afresh=True)
            self._on_load = lambda module: None
        return seen[0] if seen else []

    def try_once(self, make: Callable[[], Artifact]) -> tuple[Artifact | None, PyTorchModel | None]:
        """A trial outside the search, and its model if that meets the goal. A resumed run may be past it."""
        evaluate, budget, workspace = self.tuner.evaluate, self.tuner.budget, self.tuner.workspace
        baseline = evaluate(self.original.path) if evaluate else None
        workspace.begin(self.original, baseline)
        if workspace.has_searched:
            return None, None
        started = time.monotonic()
        artifact = next((files for _, files in workspace.earlier(self._scratch.path, searched=False)), None) or make()
        score, passed, model = None, True, PyTorchModel(self.load(artifact.path))
        if evaluate and baseline is not None:
            passed = budget.allows(score := evaluate(artifact.path), baseline)
            self._log.note(f"The quantized model scores {score:.4g}, and the float model {baseline:.4g}.")
        outcome: Outcome = "probed" if score is None else "within_budget" if passed else "over_budget"
        recipe, seconds = _recipe_of(model.model), time.monotonic() - started
        trial = Trial(1, "as the config says", outcome, recipe.to_dict(), seconds, artifact.bytes, score=score)
        types = dict.fromkeys(recipe.layers, "") | {site.name: site.op for site in standard_sites(self._module)}
        workspace.add_trial(trial, artifact, types, searched=False)
        if passed:
            workspace.finish(artifact)
        return artifact, model if passed else None

    def search(self, calls: Sequence[Call], space: Space, **job: Any) -> PyTorchModel | None:
        """`job` has any other fields of the `Job`."""
        samples = Calls(single_rows(self.on_cpu, calls))
        native = TorchModel(self.on_cpu, samples, self.target, self._scratch.path, self.device)
        bits = [x.weights.bits for x in map(space.choice, native.graph.layers.values()) if x.mode != "float"]
        if not self.tuner.evaluate and any(x < _FEWEST_CHECKED_BITS for x in bits):
            self.tuner.budget = replace(self.tuner.budget, min_score=-MAX_DB)
        name, runtime, rows = type(self._module).__name__, TorchRuntime(self.on_cpu, samples), Dataset(samples)
        source = Source(name, SIGNATURE, None, lambda: self.original, runtime, native)
        fields = {"target": self.target, "threads": torch.get_num_threads()} | job
        if (result := self.tuner.run(source, rows, space, self._scratch, **fields)) is None:
            return None
        wrapper = PyTorchModel(self.load(result.artifact.path) if result.report.compressed else self._module.eval())
        wrapper.report = result.report
        if converted_of(wrapper.model):
            self._log.left_idle(idle_layers(wrapper.model))
        return wrapper

    def give_up(self) -> None:
        self.tuner.workspace.finish(None)
        self._log.warn(
            f"fit returns None: the one trial missed the goal, {self.tuner.budget.description}. Another needs a "
            "max_trials above 1, and inputs to measure each layer's harm on, from a dataloader or calls of the model."
        )

    def load(self, path: Path) -> torch.nn.Module:
        module = restored(self._module, read_state(path))
        self._on_load(module)
        return module

    def _run_metric(self, metric: BaseMetric, loader: Iterable[Any], path: Path) -> Any:
        return run_metric(metric, loader, self.load(path), self.on_cpu, self.crew.team)


def _recipe_of(module: torch.nn.Module) -> Recipe:
    if converted := converted_of(module):
        return Recipe(layers={name: LayerChoice(x.mode, x.scheme) for name, x in converted.program.layers.items()})
    halved = halved_of(module)
    return Recipe(layers={name: LayerChoice(mode) for name, mode in halved.layers.items()} if halved else {})
