"""Puts a PyTorch module before the one tuner, for `quantization.fit` and for `training.fit`."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from featherweight.config.quantizing import QuantConfig
from featherweight.engine.backends.torch.calls import Call
from featherweight.engine.backends.torch.integers.converted import idle_layers, in_float
from featherweight.engine.backends.torch.model import TorchModel
from featherweight.engine.backends.torch.runtime import TorchRuntime
from featherweight.engine.backends.torch.samples import SIGNATURE, Calls, recording, single_rows
from featherweight.engine.backends.torch.saving import read_state, restored, save_module
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.roles import Artifact
from featherweight.engine.core.target import resolve_target
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.pipeline.job import Job, run_job
from featherweight.engine.pipeline.source import Source
from featherweight.engine.tuning.space import Goal, Space
from featherweight.metric import BaseMetric
from featherweight.model.torch_model import PyTorchModel
from featherweight.quantization.batches import run_metric
from featherweight.quantization.evaluation import choose_evaluation
from featherweight.quantization.log import Log
from featherweight.quantization.outcome import is_result


class ModuleTuning:
    """Every model that an evaluator gets is a copy, loaded from a saved file onto the device of the user's own."""

    def __init__(
        self,
        module: torch.nn.Module,
        conf: QuantConfig,
        evaluator: tuple[Callable[[Any], Any] | None, Iterable[Any] | None, object],
        scratch: Scratch,
        log: Log,
    ) -> None:
        """`evaluator` is the function, the dataloader and the metric."""
        self._module, self._scratch, self._log = in_float(module), scratch, log
        self._on_load: Callable[[torch.nn.Module], object] = lambda module: None
        self.evaluate, self.budget = choose_evaluation(conf, *evaluator, self._load, self._run_metric, log)
        self.target = resolve_target(None)

    @cached_property
    def original(self) -> Artifact:
        return self.save(self._module)

    @cached_property
    def on_cpu(self) -> torch.nn.Module:
        return in_float(self._module).cpu().eval()

    def save(self, module: torch.nn.Module) -> Artifact:
        return save_module(module, self._scratch.path / f"{uuid.uuid4().hex}.safetensors")

    def score_original(self, rows: int) -> list[Call]:
        """Returns the first calls that the evaluator made."""
        seen: list[list[Call]] = []
        with ExitStack() as stack:
            self._on_load = lambda module: seen.append(stack.enter_context(recording(module, rows)))
            if self.evaluate:
                self.evaluate(self.original.path)
            self._on_load = lambda module: None
        return seen[0] if seen else []

    def accept(self, trial: Artifact) -> PyTorchModel | None:
        """The trial if it meets the goal, or if there is no evaluator to ask."""
        if self.evaluate:
            baseline, score = self.evaluate(self.original.path), self.evaluate(trial.path)
            self._log.note(f"The quantized model scores {score:.4g}, and the float model {baseline:.4g}.")
            if not self.budget.allows(score, baseline):
                return None
        return PyTorchModel(self._load(trial.path))

    def search(self, calls: Sequence[Call], goal: Goal, space: Space, **job: Any) -> PyTorchModel | None:
        """`job` has any other fields of the `Job`."""
        samples = Calls(single_rows(self.on_cpu, calls))
        native = TorchModel(self.on_cpu, samples, self.target, self._scratch.path)
        name, runtime, rows = type(self._module).__name__, TorchRuntime(self.on_cpu, samples), Dataset(samples)
        source = Source(name, SIGNATURE, None, lambda: self.original, runtime, native)
        request = Job(source, rows, self.evaluate or rows, self.budget, self._scratch, goal, space, self.target)
        fields = {"calibration_rows": len(rows), "threads": torch.get_num_threads(), "progress": self._log} | job
        result = run_job(replace(request, **fields))
        if not is_result(result.report, self._log):
            return None
        wrapper = PyTorchModel(self._load(result.artifact.path) if result.report.compressed else self._module.eval())
        wrapper.report = result.report
        if result.report.compressed:
            self._log.left_idle(idle_layers(wrapper.model))
        return wrapper

    def give_up(self) -> None:
        self._log.warn(
            f"fit returns None: the one trial missed the goal, {self.budget.description}. Another needs a max_trials "
            "above 1, and inputs to measure each layer's harm on, from a dataloader or from calls of the model."
        )

    def _load(self, path: Path) -> torch.nn.Module:
        module = restored(self._module, read_state(path))
        self._on_load(module)
        return module

    def _run_metric(self, metric: BaseMetric, loader: Iterable[Any], path: Path) -> Any:
        return run_metric(metric, loader, self._load(path), self.on_cpu)
