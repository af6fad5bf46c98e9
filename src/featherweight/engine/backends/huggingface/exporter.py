"""The child process that turns a model into an ONNX file. Its one argument is the folder of the job."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from featherweight.engine.backends.huggingface.library import first_line, load_model, loading
from featherweight.engine.backends.huggingface.sentence_head import SentenceHead
from featherweight.engine.core.errors import InputError
from featherweight.engine.core.signature import Arrays

_ADVICE = "Export it to ONNX yourself, and pass that file with .npz data."
_SINGLE_FILE_BYTES = 1_900_000_000  # protobuf stops at 2 GB


class _Network(torch.nn.Module):
    """Positional tensors in and one tensor out, as ONNX has it."""

    def __init__(self, model: Any, names: list[str], head: SentenceHead | None) -> None:
        super().__init__()
        self.model, self.head = model, head
        self._names = names

    def forward(self, *tensors: Any) -> Any:
        inputs = dict(zip(self._names, tensors, strict=True))
        outputs = self.model(**inputs, return_dict=True)
        return outputs.logits if self.head is None else self.head(outputs.last_hidden_state, inputs["attention_mask"])


def _load(source: str, loader: str, pad_id: int | None, *, unused: str | None) -> Any:
    model = load_model(source, loader, unused=unused)
    if pad_id is not None and getattr(model.config, "pad_token_id", None) is None:
        model.config.pad_token_id = pad_id  # how a decoder finds each row's last token
    model.config.use_cache = False
    return model


def _export(network: _Network, sample: Arrays, output: str, path: Path) -> None:
    axes = {0: "batch"} if "pixel_values" in sample else {0: "batch", 1: "tokens"}
    torch.onnx.export(
        network,
        tuple(map(torch.from_numpy, sample.values())),
        path,
        dynamo=True,
        input_names=list(sample),
        output_names=[output],
        dynamic_shapes=((axes,) * len(sample),),
        external_data=sum(weight.nbytes for weight in network.parameters()) > _SINGLE_FILE_BYTES,
        verbose=False,
    )


def _largest_error(network: _Network, sample: Arrays, path: Path) -> float:
    """Relative to the largest score, for the batch and for its first row alone."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = network(*map(torch.from_numpy, sample.values())).numpy()
    batch = session.run(None, sample)[0]
    row = session.run(None, {name: array[:1] for name, array in sample.items()})[0]
    errors = np.concatenate([batch - expected, row - expected[:1]])
    return float(np.abs(errors).max() / max(np.abs(expected).max(), 1e-6))


def _run(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text(encoding="utf-8"))
    trace, check = (dict(np.load(folder / f"{purpose}.npz")) for purpose in ("trace", "check"))
    with loading("dense layers", job["source"], _ADVICE):
        head = SentenceHead(*job["head"]) if job["head"] else None
    model = _load(job["source"], job["loader"], job["pad_id"], unused="pooler" if head else None)
    network = _Network(model, list(trace), head).eval()
    path = folder / "out" / job["file"]
    path.parent.mkdir()
    try:
        _export(network, trace, job["output"], path)
        error = _largest_error(network, check, path)
    except OSError:
        raise
    except Exception as failure:
        reason = first_line(failure.__cause__ or failure)
        raise InputError(f"torch cannot export {job['source']}: {reason} {_ADVICE}") from failure
    if not error < 1e-2:
        raise InputError(f"The export of {job['source']} differs from torch by {error:.1%} on a new shape. {_ADVICE}")


def main(folder: Path) -> int:
    sys.modules["kernels"] = None  # type: ignore[assignment]  # which makes its import fail, in the forward pass too
    try:
        _run(folder)
    except InputError as error:
        (folder / "refusal.txt").write_text(str(error), encoding="utf-8")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
