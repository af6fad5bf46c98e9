"""Messages from the first rank to the others, through the process group's store.

The first rank never waits for a reader. So, unlike a collective, each call is also safe under `if rank == 0:`.
"""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from safetensors.torch import load, save

from featherweight.engine.backends.torch.transfers import storable
from featherweight.engine.core.errors import FeatherweightError

PATIENCE = 600.0
"""Seconds that another rank waits for the first, which may be evaluating or writing by itself."""

# The first rank may write several files in a row, of which this rank asks only for a later one.
_GRACE = 5.0
_CHUNK_BYTES = 2**22  # a TCPStore takes 8 MB at most
_LONGEST_PAUSE = 0.05

_logger = logging.getLogger("featherweight")


class Board:
    def __init__(self, store: Any, rank: int, size: int) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._counts: Counter[str] = Counter()

    def hand_down(self, tensors: Sequence[torch.Tensor]) -> None:
        """Overwrites them with the first rank's."""
        if not tensors:
            return
        data = self.hand_down_bytes(lambda: save({str(index): storable(x) for index, x in enumerate(tensors)}))
        if data is not None:
            found = load(data)
            with torch.no_grad():
                for index, tensor in enumerate(tensors):
                    tensor.copy_(found[str(index)])

    def hand_down_bytes(self, make: Callable[[], bytes]) -> bytes | None:
        """What the first rank made. None on that rank itself, and if it never came."""
        key, store = self._numbered("data"), self._store
        if not self._rank:
            data = make()
            starts = range(0, len(data), _CHUNK_BYTES)
            for index, start in enumerate(starts):
                store.set(f"{key}/{index}", data[start : start + _CHUNK_BYTES])
            store.set(key, str(len(starts)))
            return None
        with suppress(torch.distributed.DistError):  # the store went with the first rank's process
            if wait_until(lambda: store.check([key]), PATIENCE):
                chunks = [f"{key}/{index}" for index in range(int(store.get(key)))]
                data = b"".join(map(store.get, chunks))
                for chunk in chunks if store.add(f"{key}/read", 1) == self._size - 1 else ():
                    store.delete_key(chunk)
                return data
        _logger.warning("Rank 0 did not end its training with rank %d, whose model may differ from its.", self._rank)
        return None

    def write_once(self, state: str, place: str, write: Callable[[], object]) -> None:
        """The first rank writes, and the others return when it has. A rank that names a place of its own writes too.

        `state` tells what is written from what was written at other times.
        """
        key = self._numbered(f"{state}/{place}")
        if not self._rank:
            self._write(state, key, write)
        elif (failure := self._outcome(state, key)) is None:
            write()
        elif failure:
            raise FeatherweightError(f"Rank 0 could not write {place}: {failure}")

    def _write(self, state: str, key: str, write: Callable[[], object]) -> None:
        self._post(f"{key}/begun", "")
        try:
            write()
        except BaseException as error:
            self._post(key, str(error) or repr(error))
            raise
        else:
            self._post(key, "")
        finally:
            self._post(state, "")

    def _post(self, key: str, text: str) -> None:
        with suppress(torch.distributed.DistError):  # without a store, nobody waits
            self._store.set(key, text)

    def _outcome(self, state: str, key: str) -> str | None:
        """The first rank's error, empty text if it had none, or None if it does not write there."""
        store = self._store
        try:
            if not wait_until(lambda: store.check([f"{key}/begun"]) or store.check([state]), PATIENCE):
                return None
            if not wait_until(lambda: store.check([f"{key}/begun"]), _GRACE):
                return None
            wait_until(lambda: store.check([key]))
            return str(store.get(key).decode())
        except torch.distributed.DistError:  # the store went with the first rank's process
            return None

    def announce(self, text: str = "") -> str:
        """Returns the first rank's text. The others wait for it as long as it takes, which no collective would."""
        key = self._numbered("announcement")
        if not self._rank:
            self._post(key, text)
            return text
        wait_until(lambda: self._store.check([key]))
        return str(self._store.get(key).decode())

    def _numbered(self, topic: str) -> str:
        self._counts[topic] += 1
        return f"{topic}/{self._counts[topic]}"


def wait_until(is_done: Callable[[], bool], seconds: float = float("inf")) -> bool:
    deadline, pause = time.monotonic() + seconds, 0.001
    while not is_done():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
    return True
