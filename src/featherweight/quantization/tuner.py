"""The one search, with the evaluator, the goal and the workspace of a 2.x call. Every `fit` goes through it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from featherweight.config import options
from featherweight.config.quantizing import QuantConfig
from featherweight.engine.core.files import Scratch
from featherweight.engine.data.dataset import Dataset
from featherweight.engine.pipeline.job import Job, run_job
from featherweight.engine.pipeline.result import Result
from featherweight.engine.pipeline.source import Source
from featherweight.engine.tuning.space import Space
from featherweight.metric import BaseMetric
from featherweight.quantization.crew import Crew
from featherweight.quantization.evaluation import Evaluator, choose_evaluation
from featherweight.quantization.log import Log
from featherweight.quantization.outcome import is_result
from featherweight.quantization.strategies import goal_for, strategy_for
from featherweight.quantization.workspace import Workspace


class Tuner:
    def __init__(
        self,
        conf: QuantConfig,
        framework: str,
        evaluator: Evaluator,
        load: Callable[[Path], object],
        run_metric: Callable[[BaseMetric, Iterable[Any], Path], Any],
        log: Log,
        crew: Crew | None = None,
    ) -> None:
        """Make it before any data is read, since it seeds the generators. `load` gives what `eval_func` takes."""
        options.reseed()
        crew = crew or Crew()
        self._started, self._log = time.monotonic(), log
        self.goal, self.strategy = goal_for(conf.tuning_criterion, log), strategy_for(conf, log)
        self.workspace = Workspace(conf, framework, log, is_idle=crew.follows)
        self.evaluate, self.budget = choose_evaluation(conf, evaluator, load, run_metric, self.workspace, log, crew)

    def run(self, source: Source, rows: Dataset, space: Space, scratch: Scratch, **job: Any) -> Result | None:
        """None if no trial met the goal. `job` has any other fields of the `Job`."""
        space = replace(space, strategy=self.strategy)
        request = Job(source, rows, self.evaluate or rows, self.budget, scratch, self.goal, space)
        fields: dict[str, Any] = {"calibration_rows": len(rows), "progress": self._log, "started": self._started}
        with closing(self.workspace):
            result = run_job(replace(request, journal=self.workspace, **fields | job))
            self.workspace.finish(result.artifact if result.report.compressed else None)
        return result if is_result(result.report, self._log) else None
