"""One worker, as the user's machine sees it: what it holds, and how it is given more."""

from __future__ import annotations

import asyncio
import operator
import pickle
import uuid
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from pkgutil import resolve_name
from typing import Any

import distributed

from featherweight.engine.backends.dask.errands import Order
from featherweight.engine.backends.dask.parcels import Parcel
from featherweight.engine.backends.dask.site import Site

Uploads = dict[tuple[str, ...], distributed.Future]
"""The bundles that are in the cluster's memory, from where other workers get them without the user's link."""

_SCATTER_SECONDS = 5


class Member:
    """Every call is pinned to it, since only it has the files that the call needs."""

    def __init__(self, client: distributed.Client, address: str, threads: int, on_sent: Callable[[int], None]) -> None:
        self._client, self.address, self.threads, self._on_sent = client, address, threads, on_sent
        self._site = self._submit(operator.call, self._submit(resolve_name, f"{Site.__module__}:{Site.__name__}"))
        self.held: dict[str, distributed.Future | None] = {}
        """The pieces that it was sent, each with its delivery until that is known to have arrived."""
        self._calls: dict[Future[Any], distributed.Future] = {}
        self.other_cpu: str | None = None
        self.faults = 0

    @property
    def running(self) -> list[Future[Any]]:
        self._calls = {reply: call for reply, call in self._calls.items() if not reply.done()}
        return list(self._calls)

    def send(self, parcel: Parcel, uploads: Uploads) -> None:
        for keys in list(parcel.bundles(self.held)):
            if keys not in uploads or uploads[keys].status != "finished":
                uploads[keys] = self._upload({key: parcel.pieces[key].read() for key in keys})
            self._deliver(keys, uploads[keys])

    def send_piece(self, key: str, content: bytes) -> None:
        if key not in self.held:
            self._deliver([key], self._upload({key: content}))

    def run(self, order: Order) -> Future[bytes | str]:
        """The pickled results, or what went wrong."""
        self.held = {key: None if x is None or x.status == "finished" else x for key, x in self.held.items()}
        return self._call("run", pickle.dumps(order), *{x for x in self.held.values() if x is not None})

    def forget_undelivered(self) -> None:
        self.held = {key: x for key, x in self.held.items() if x is None or x.status in ("pending", "finished")}

    def close(self) -> Future[None]:
        return self._call("close")

    def abandon(self) -> None:
        """Dask would wait for ever for a lost worker to come back to its calls."""
        for reply in self.running:
            reply.cancel()
        self._calls, self.held = {}, {}

    def _upload(self, pieces: Mapping[str, bytes]) -> distributed.Future:
        cargo = pickle.dumps(pieces, pickle.HIGHEST_PROTOCOL)
        self._on_sent(len(cargo))
        # By way of the scheduler, since the workers' own ports may be out of reach.
        return self._client.scatter([cargo], [self.address], direct=False, hash=False, timeout=_SCATTER_SECONDS)[0]

    def _deliver(self, keys: Iterable[str], upload: distributed.Future) -> None:
        self.held |= dict.fromkeys(keys, self._submit(operator.call, self._site, "keep", upload))

    def _call(self, method: str, *arguments: object) -> Future[Any]:
        call, client = self._submit(operator.call, self._site, method, *arguments), self._client

        async def fetched() -> Any:
            return await client.gather(call, direct=False, asynchronous=True)

        loop: Any = client.loop  # Tornado's, around asyncio's
        self._calls[reply := asyncio.run_coroutine_threadsafe(fetched(), loop.asyncio_loop)] = call
        return reply

    def _submit(self, function: Callable[..., Any], *arguments: object) -> distributed.Future:
        key = f"featherweight-{uuid.uuid4().hex}"
        return self._client.submit(function, *arguments, key=key, workers=[self.address])
