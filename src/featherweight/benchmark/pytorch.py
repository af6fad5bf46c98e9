"""A PyTorch module as the subject of a benchmark."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from featherweight.benchmark.workload import LOADER, Batch, Prepare
from featherweight.engine.backends.torch.modes import evaluating
from featherweight.engine.backends.torch.samples import kept, rows_in
from featherweight.engine.core.errors import InputError


class _AnyArguments(torch.nn.Module):
    def forward(self, *args: Any, **kwargs: Any) -> None: ...


@dataclass(frozen=True)
class TorchSubject:
    native: Any

    def batches(self, loader: Iterable[Any]) -> Iterator[Batch]:
        from featherweight.quantization.batches import calls_from  # which an instance has no need to load

        for tensor in self.native.parameters():
            if tensor.device.type != "cpu":
                raise InputError(f"Models are timed on a CPU, but this one is on {tensor.device}. Pass model.cpu().")
        # A TorchScript module's `forward` has no signature.
        is_script = isinstance(self.native, torch.jit.ScriptModule)
        for call, _ in calls_from(loader, _AnyArguments() if is_script else self.native, LOADER):
            yield Batch(kept(call), rows_in(call), sum(tensor.nbytes for tensor in call.tensors))

    @contextmanager
    def running(self, intra_threads: int, inter_threads: int | None) -> Iterator[Prepare]:
        """The instance has set the threads already."""
        with evaluating(self.native):
            yield lambda call: partial(call.map(torch.clone), self.native)  # a module may overwrite its inputs
