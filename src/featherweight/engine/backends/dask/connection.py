"""Starts a local cluster or joins a running one, for as long as a job lasts."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import dask
import distributed

from featherweight.engine.backends.dask.cluster import Cluster
from featherweight.engine.backends.dask.roster import Roster
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.files import Scratch
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Runtime

_HOST, _CONNECT_SECONDS = "127.0.0.1", 5
# No pages are served, and nothing wakes a hundred times a second while models are timed.
_LOCAL = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
}


@contextmanager
def open_cluster(where: int | str, runtime: Runtime, progress: Progress) -> Iterator[Cluster]:
    """`where` is a number of workers to start, or a scheduler's address."""
    with ExitStack() as held:
        with progress.task("Starting the workers" if isinstance(where, int) else f"Connecting to {where}"):
            address = held.enter_context(_local_cluster(where)) if isinstance(where, int) else where
            client = held.enter_context(closing(_connect(address)))
            roster = held.enter_context(closing(Roster(client, address, runtime, progress)))
            roster.open()
        yield Cluster(roster)


@contextmanager
def _local_cluster(workers: int) -> Iterator[str]:
    """Dask's own workers are threads here, and each has its child process as any worker does.

    Its processes would import the user's script again, and add a hop to every message.
    """
    with closing(Scratch()) as scratch, dask.config.set(_LOCAL | {"temporary-directory": str(scratch.path)}):
        cluster = distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=max(usable_cores() // workers, 1),
            processes=False,
            protocol="tcp",
            host=_HOST,
            dashboard_address=f"{_HOST}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        with cluster:
            yield cluster.scheduler_address


class _Client(distributed.Client):
    def start(self, **options: object) -> None:
        """One that fails is closed at once. The garbage collector might close it under a lock that closing needs."""
        try:
            super().start(**options)
        except BaseException:
            self.close()
            raise


def _connect(address: str) -> distributed.Client:
    try:
        return _Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, MemoryError) as error:  # Dask reads another kind of server's first bytes as a length
        raise InputError(
            f"No Dask scheduler answers at {address}. Start one with `dask scheduler`, and give the address it prints."
        ) from error
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"Expected a --scheduler such as tcp://10.0.0.5:8786, found {address!r}: {error}") from error
