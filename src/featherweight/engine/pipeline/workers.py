"""What `--workers` and `--scheduler` change in a job."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

from featherweight.engine.core.errors import InputError
from featherweight.engine.core.executor import IN_PROCESS, Executor
from featherweight.engine.core.extras import require
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Runtime
from featherweight.engine.pipeline.options import positive


@dataclass(frozen=True)
class Workers:
    count: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.count is not None and self.scheduler is not None:
            raise InputError("Expected either --workers, which starts a cluster, or --scheduler, found both. Keep one.")
        if self.count is not None:
            positive(self.count, "--workers")
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler):
            raise InputError(
                f"Expected a --scheduler such as tcp://10.0.0.5:8786, found {self.scheduler!r}. "
                "Of a Dask cluster object, pass its scheduler_address."
            )
        if self._option:
            require(self._option, ["distributed"], "dask")

    def refuse(self, model: str, reason: str) -> None:
        if self._option:
            raise InputError(f"{self._option} does not apply to {model}: {reason}. Leave it out.")

    def open(self, runtime: Runtime, progress: Progress) -> AbstractContextManager[Executor]:
        if (where := self.count or self.scheduler) is None:
            return nullcontext(IN_PROCESS)
        from featherweight.engine.backends.dask.connection import open_cluster

        return open_cluster(where, runtime, progress)

    @property
    def _option(self) -> str | None:
        return "--workers" if self.count else "--scheduler" if self.scheduler else None
