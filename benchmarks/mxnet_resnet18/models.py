"""Makes one model, and keeps it as a checkpoint with its scores beside it."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import Any

from benchmarks.mxnet_resnet18.network import pretrained
from benchmarks.mxnet_resnet18.splits import accuracy, loader
from featherweight import PostTrainingQuantConfig, quantization, set_workspace
from featherweight.adaptor.mxnet import mx

CALIBRATION_ROWS = 100  # the default of fit
MODELS = {
    "float": "float, fused by MXNet",
    "fit": "`quantization.fit`",
    "fit-vnni": "`quantization.fit`, `reduce_range=False`",
    "own": "`quantize_net_v2`",
    "own-excluded": "`quantize_net_v2`, three sums left in float",
    "own-unfused": "`quantize_net_v2`, sums not fused",
}
# MXNet reads it when it loads.
ENVIRONMENTS = {"own-unfused": {"MXNET_DISABLE_MKLDNN_FUSE_CONV_SUM": "1"}}
# The last convolution of each block with a projected shortcut, whose addend is signed.
_SIGNED_SUMS = [f"resnet_stage{stage}_conv1_fwd" for stage in (2, 3, 4)]


def build(name: str, shared: Path, folder: Path, weights: Path | None) -> None:
    network, calibration = pretrained(weights), loader(shared, "calib", CALIBRATION_ROWS)
    tune, example, started = loader(shared, "tune"), next(iter(calibration))[0], time.process_time()
    if name == "float":
        network.optimize_for(example, backend="MKLDNN")
    elif name.startswith("fit"):
        set_workspace(str(folder / f"{name}-workspace"))
        conf = PostTrainingQuantConfig(reduce_range=False if name == "fit-vnni" else None)
        result = quantization.fit(network, conf, calibration, eval_dataloader=tune, eval_metric={"topk": 1})
        if result is None:
            raise SystemExit("fit found no model within the budget.")
        network = result.model
    else:
        excluded = _SIGNED_SUMS if name == "own-excluded" else None
        network = mx.contrib.quantization.quantize_net_v2(
            network,
            calib_data=calibration,
            calib_mode="naive",
            exclude_layers=excluded,
        )
        network.hybridize()
    seconds = time.process_time() - started
    network(example)
    network.export(str(folder / name))
    block, symbol = load(folder, name), (folder / f"{name}-symbol.json").read_text()
    facts = {"tune": accuracy(block, tune), "test": accuracy(block, loader(shared, "test")), "seconds": seconds}
    facts["layers"] = sum(
        str(x.get("attrs", {}).get("quantized")).lower() == "true" for x in json.loads(symbol)["nodes"]
    )
    (folder / f"{name}.json").write_text(json.dumps(facts))


def load(folder: Path, name: str) -> Any:
    """With MXNet alone."""
    block = mx.gluon.SymbolBlock.imports(
        str(folder / f"{name}-symbol.json"), "data", str(folder / f"{name}-0000.params")
    )
    block.hybridize(static_alloc=True, static_shape=True)
    return block
