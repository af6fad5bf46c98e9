"""Runs a written model over a dataloader, and feeds a metric."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from featherweight.engine.backends.onnx.runtime import OnnxRuntime
from featherweight.engine.core.parallel import usable_cores
from featherweight.engine.core.roles import Session
from featherweight.engine.core.signature import Signature
from featherweight.engine.data.readers.items import Item
from featherweight.engine.pipeline.source import Source
from featherweight.metric import BaseMetric
from featherweight.metric.built_in import BuiltIn
from featherweight.quantization.pooled_metric import score
from featherweight.quantization.rows import items, pieces

if TYPE_CHECKING:
    from featherweight.engine.backends.torch.ranks.team import Team

_NAME = "eval_dataloader"


def run_metric(source: Source, metric: BaseMetric, loader: Iterable[Any], model: Path, team: Team | None = None) -> Any:
    runtime, signature = OnnxRuntime(), source.signature
    session = runtime.open(model, usable_cores())
    # Run beside the candidate and not remembered, since the loader may shuffle.
    original = None if getattr(metric, "compare_label", True) else runtime.open(source.artifact.path, usable_cores())
    first_only = len(signature.outputs) == 1 or (isinstance(metric, BuiltIn) and original is None)

    def predict(session: Session, item: Item) -> Any:
        outputs = _outputs(session, item, signature)
        return outputs[0] if first_only else outputs

    def pairs(batches: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        for item in (item for item in items(batches, signature, _NAME) if item.size):
            yield predict(session, item), item.label if original is None else predict(original, item)

    return score(metric, loader, pairs, team)


def _outputs(session: Session, item: Item, signature: Signature) -> list[np.ndarray]:
    step = signature.fixed_batch or item.size
    results = [list(session.run(inputs).values()) for inputs in pieces(item, signature, _NAME)]
    if step == item.size:
        return results[0]
    joined = [np.concatenate([np.atleast_1d(part) for part in parts]) for parts in zip(*results, strict=True)]
    return [output[: item.size] if len(output) == step * len(results) else output for output in joined]
