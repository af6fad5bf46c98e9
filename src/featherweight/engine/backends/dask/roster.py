"""Which workers serve the run. They may come and go, and each is checked before it gets a task."""

from __future__ import annotations

import pickle
import sys
import time
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name

import distributed

from featherweight._version import __version__
from featherweight.engine.backends.dask.errands import Machine, Order
from featherweight.engine.backends.dask.member import Member
from featherweight.engine.backends.dask.parcels import Parcels
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.progress import Progress
from featherweight.engine.core.roles import Runtime

POLL_SECONDS = 0.25
# How long a first worker may take to appear, to answer, and to clear up.
APPEAR_SECONDS, _ANSWER_SECONDS, _CLOSE_SECONDS = 10, 120, 10


class Roster:
    def __init__(self, client: distributed.Client, address: str, runtime: Runtime, progress: Progress) -> None:
        self._client, self._address, self._runtime, self._progress = client, address, runtime, progress
        libraries: tuple[Path, ...] = getattr(runtime, "libraries", ())
        self.libraries = Parcels().of_files({f"{number}/{path.name}": path for number, path in enumerate(libraries)})
        self.members: dict[str, Member] = {}
        self.notes: list[str] = []
        self.sent_bytes = 0
        self._joining: dict[Member, Future[bytes | str]] = {}
        self._closing: list[Future[None]] = []
        self._refused: dict[str, str] = {}
        self._polled, self._is_connected, self._is_open = -POLL_SECONDS, True, False

    def open(self) -> None:
        """Waits for the workers that are there, or for a first one."""
        started = time.monotonic()
        while True:
            self.refresh()
            waited = time.monotonic() - started
            if waited > APPEAR_SECONDS and (self.members or not self._joining or waited > _ANSWER_SECONDS):
                break
            if not self._joining and (self.members or self._refused or not self._is_connected):
                break
            self.wait([])
        if not self.members:
            raise InputError(self._why_none())
        self._is_open = True
        for address, reason in self._refused.items():
            self._refuse(address, reason)

    def refresh(self) -> None:
        if self._is_connected and time.monotonic() - self._polled >= POLL_SECONDS:
            present = self._present()
            for member in [x for x in (*self.members.values(), *self._joining) if x.address not in present]:
                self._drop(member)
                if self._is_connected:
                    self._note(f"The worker {member.address} was lost. What it was doing is done again.")
            known = {*self.members, *self._refused, *(member.address for member in self._joining)}
            for address in sorted(present.keys() - known):
                self._greet(address, present[address])
            self._polled = time.monotonic()
        for member, reply in list(self._joining.items()):
            if reply.done():
                self._admit(member, reply)

    @property
    def running(self) -> list[Future[bytes | str]]:
        return [reply for member in (*self.members.values(), *self._joining) for reply in member.running]

    def wait(self, replies: list[Future[bytes | str]]) -> None:
        """Until some worker answers, or it is time to see who is there."""
        if replies := [*replies, *self.running]:
            wait(replies, POLL_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(POLL_SECONDS)

    def dismiss(self, member: Member, reason: str) -> None:
        self._drop(member)
        self._clear_up(member)
        self._refuse(member.address, reason)

    def close(self) -> None:
        members = [*self.members.values(), *self._joining]
        for member in members:
            self._clear_up(member)
        wait(self._closing, _CLOSE_SECONDS if self._is_connected else 0)
        for member in members:
            self._drop(member)

    def _clear_up(self, member: Member) -> None:
        with suppress(Exception):  # what is left goes when the scheduler sees the client go
            self._closing.append(member.close())

    def _present(self) -> dict[str, int]:
        """Each worker's threads."""
        try:
            return self._client.nthreads()
        except Exception:  # Dask has many ways to say that it is not connected
            self._is_connected = False
            self._note(f"The scheduler at {self._address} was lost. The search went on on this machine.")
            return {}

    def _greet(self, address: str, threads: int) -> None:
        """Nothing of ours is sent until the standard library has found that the worker can read it."""

        def ask(name: str) -> object:
            return self._client.run(resolve_name, name, workers=[address], on_error="return")[address]

        with suppress(OSError, KeyError):  # it has left already
            python, version = ask("sys:hexversion"), ask("featherweight._version:__version__")
            if isinstance(version, ImportError):
                self._refuse(address, f"cannot import featherweight ({version})")
            elif isinstance(python, int) and isinstance(version, str):
                theirs = {"Python": _python(python), "featherweight": version}
                if unlike := _mismatch(theirs, {"Python": _python(sys.hexversion), "featherweight": __version__}):
                    self._refuse(address, unlike)
                else:
                    member = Member(self._client, address, threads, self._count)
                    member.send(self.libraries, {})
                    self._joining[member] = member.run(Order(type(self._runtime), self.libraries.files, threads))
            elif not isinstance(version, OSError):
                self._refuse(address, f"does not tell its versions ({version})")

    def _admit(self, member: Member, reply: Future[bytes | str]) -> None:
        answer = "It was cancelled." if reply.cancelled() else reply.exception() or reply.result()
        if not isinstance(answer, bytes):
            self.dismiss(member, f"cannot start the runtime ({str(answer).rstrip('.')})")
            return
        theirs, ours = pickle.loads(answer), Machine.this_one(self._runtime)
        if unlike := _mismatch(theirs.versions, ours.versions):
            self.dismiss(member, unlike)
            return
        del self._joining[member]
        member.other_cpu = None if theirs.kernels == ours.kernels else theirs.cpu
        self.members[member.address] = member
        if self._is_open:
            self._progress.note(f"The worker {member.address} has joined.")

    def _drop(self, member: Member) -> None:
        member.abandon()
        self.members.pop(member.address, None)
        self._joining.pop(member, None)

    def _refuse(self, address: str, reason: str) -> None:
        self._refused[address] = reason
        self._note(f"The worker {address} was left out: it {reason}.")

    def _note(self, message: str) -> None:
        if self._is_open:
            self.notes.append(message)
            self._progress.note(message)

    def _count(self, size: int) -> None:
        self.sent_bytes += size

    def _why_none(self) -> str:
        if self._refused:
            reasons = " ".join(f"{address} {reason}." for address, reason in self._refused.items())
            return f"No worker of {self._address} can be used. {reasons} Install there what this machine has."
        if self._joining:
            return f"No worker of {self._address} answered in {_ANSWER_SECONDS} seconds. They may be busy."
        return f"The scheduler at {self._address} has no workers. Start some with: dask worker {self._address}"


def _python(hexversion: int) -> str:
    return f"{hexversion >> 24}.{hexversion >> 16 & 0xFF}"


def _mismatch(theirs: dict[str, str], ours: dict[str, str]) -> str | None:
    unlike = [f"{name} {theirs.get(name)} (here {own})" for name, own in ours.items() if theirs.get(name) != own]
    return f"has {' and '.join(unlike)}" if unlike else None
