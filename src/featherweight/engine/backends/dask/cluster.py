"""Hands tasks to workers, and gives their results back in order. What no worker can do is done on this machine."""

from __future__ import annotations

import pickle
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import islice
from typing import Any

from featherweight.engine.backends.dask.errands import Order
from featherweight.engine.backends.dask.member import Member, Uploads
from featherweight.engine.backends.dask.parcels import Parcels
from featherweight.engine.backends.dask.roster import Roster
from featherweight.engine.backends.isolation.runtime import IsolatedRuntime
from featherweight.engine.core.executor import Batches, Executor, Outcome, Runnable, Shard, Task
from featherweight.engine.core.progress import Advance
from featherweight.engine.core.roles import Format, Session

# Small shards waste little when a trial stops early, and leave some for a worker that joins later.
_FEWEST_SHARDS, _SHARDS_EACH, _MOST_BATCHES, _MOST_BYTES = 16, 8, 256, 1 << 26
# For each worker: the tasks that it has at once, so that it never waits for the next, and those that are prepared.
_DEPTH, _AHEAD = 2, 4
# A task that has lost so many workers is given to no other, and a worker that has failed so often gets no more.
_MOST_LOSSES, _MOST_FAULTS = 2, 3
_SETTLE_SECONDS = 60


@dataclass(eq=False)
class _Ticket:
    task: Task
    member: Member | None = None
    reply: Future[bytes | str] | None = None
    losses: int = 0

    def suits(self, member: Member) -> bool:
        return self.losses < _MOST_LOSSES and (self.task.any_cpu or member.other_cpu is None)


class Cluster(Executor):
    def __init__(self, roster: Roster) -> None:
        self.roster, self._parcels = roster, Parcels()
        self._shards: dict[Batches, list[Shard]] = {}
        self._session: tuple[Runnable | Format, Session | Format] | None = None
        self._served: set[str] = set()
        self._done_there = self._done_here = 0

    @property
    def notes(self) -> list[str]:
        count, sent = len(self._served), self.roster.sent_bytes / 1e6
        share = f"{self._done_there:,} of {self._done_there + self._done_here:,} tasks"
        return [
            f"{count} Dask worker{'s' * (count != 1)} did {share}, for which {sent:,.1f} MB were sent.",
            *self.roster.notes,
        ]

    def shards(self, batches: Batches, *, few: bool = False) -> list[Shard]:
        """The same each time, since the workers keep them."""
        if batches not in self._shards:
            workers = max(len(self.roster.members), 1)
            size = -(-batches.count // (workers if few else max(_FEWEST_SHARDS, _SHARDS_EACH * workers)))
            each = len(pickle.dumps(next(iter(batches.read()), None)))
            size = max(min(size, _MOST_BYTES // each, size if few else _MOST_BATCHES), 1)
            self._shards[batches] = [Shard(batches, start, start + size) for start in range(0, batches.count, size)]
        return self._shards[batches]

    def map(self, tasks: Iterable[Task], advance: Advance | None = None) -> Generator[Outcome, None, None]:
        tickets, window, uploads = map(_Ticket, tasks), deque[_Ticket](), Uploads()
        try:
            while True:
                self.roster.refresh()
                window += islice(tickets, max(_AHEAD * len(self.roster.members) - len(window), not window))
                if not window:
                    return
                self._hand_out(window, uploads)
                if outcome := self._outcome(window[0]):
                    window.popleft()
                    yield outcome
                else:
                    self.roster.wait([window[0].reply] if window[0].reply else [])
                    if advance:
                        advance(0)
        finally:
            self._session = None
            self._settle()

    def _hand_out(self, window: deque[_Ticket], uploads: Uploads) -> None:
        for ticket in window:
            if ticket.member and ticket.reply and _is_lost(ticket.reply):
                ticket.member.forget_undelivered()
                ticket.reply, ticket.losses = None, ticket.losses + 1
        for depth in range(_DEPTH):
            for member in self.roster.members.values():
                if len(member.running) <= depth and (chosen := self._next_for(member, window)):
                    self._give(chosen, member, uploads)

    def _next_for(self, member: Member, window: deque[_Ticket]) -> _Ticket | None:
        """A shard stays with the worker that has it, unless another would be idle."""
        waiting = {x: self._parcels.shard_keys.get(x.task.shard) for x in window if not x.reply and x.suits(member)}
        members = self.roster.members.values()
        free = (x for x, key in waiting.items() if key in member.held or not any(key in y.held for y in members))
        return next(free, None) or (None if member.running else next(iter(waiting), None))

    def _give(self, ticket: _Ticket, member: Member, uploads: Uploads) -> None:
        task, runtime = ticket.task, None
        if isinstance(task.model, Runnable):
            used = task.model.runtime
            runtime = used.maker[0] if isinstance(used, IsolatedRuntime) else type(used)
        model, key, rows = self._parcels.of_model(task.model), self._parcels.shard_keys.get(task.shard), b""
        if key is None or key not in member.held:
            key, rows = self._parcels.read_shard(task.shard)
        try:
            member.send(self.roster.libraries, uploads)
            member.send(model, uploads)
            member.send_piece(key, rows)
            order = Order(runtime, self.roster.libraries.files, member.threads, task.work, model.files, key)
            ticket.member, ticket.reply = member, member.run(order)
        except Exception:  # the worker or the scheduler has just gone, which Dask says in many ways
            ticket.losses += 1

    def _outcome(self, ticket: _Ticket) -> Outcome | None:
        """None while it is still to come."""
        if ticket.reply is None:
            is_wanted = any(map(ticket.suits, self.roster.members.values()))
            return None if is_wanted else Outcome(self._here(ticket, "Tasks are lost on their way"))
        if not ticket.reply.done() or _is_lost(ticket.reply):
            return None
        if isinstance(answer := ticket.reply.result(), str):
            return Outcome(self._here(ticket, answer))
        assert ticket.member
        self._served.add(ticket.member.address)
        self._done_there += 1
        return Outcome(pickle.loads(answer), ticket.member.other_cpu)

    def _here(self, ticket: _Ticket, failure: str) -> Iterator[Any]:
        """This machine decides whether a failure is the model's, and raises it, or else the worker's."""
        self._done_here += 1
        yield from self._results(ticket.task)
        if (member := ticket.member) and self.roster.members.get(member.address) is member:
            member.held, member.faults = {}, member.faults + 1
            if member.faults >= _MOST_FAULTS:
                self.roster.dismiss(member, f"fails at what this machine can do ({failure.rstrip('.')})")

    def _open(self, model: Runnable | Format) -> Session | Format:
        if self._session is None or self._session[0] != model:
            self._session = None  # gone before the next is opened
            self._session = model, super()._open(model)
        return self._session[1]

    def _settle(self) -> None:
        """A running task cannot be called back, and would spoil the timing that may come next."""
        deadline = time.monotonic() + _SETTLE_SECONDS
        while self.roster.running and time.monotonic() < deadline:
            self.roster.wait([])
            self.roster.refresh()


def _is_lost(reply: Future[Any]) -> bool:
    return reply.done() and (reply.cancelled() or reply.exception() is not None)
