"""Gluon's ResNet-18, with timm's weights."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from safetensors.numpy import load_file

from featherweight.adaptor.mxnet import mx

WEIGHTS = "timm/resnet18.a1_in1k"  # by Wightman, Touvron and Jégou (2021)
_PARTS = {"conv1": "body.0", "bn1": "body.1", "conv2": "body.3", "bn2": "body.4"}


def pretrained(file: Path | None) -> Any:
    if file is None:
        from huggingface_hub import hf_hub_download

        file = Path(hf_hub_download(WEIGHTS, "model.safetensors"))
    network = mx.gluon.model_zoo.vision.resnet18_v1(prefix="resnet_")
    arrays = {_gluon_name(name): x for name, x in load_file(file).items() if not name.endswith("num_batches_tracked")}
    for name, parameter in network._collect_params_with_prefix().items():
        parameter.shape = arrays[name].shape
        parameter.initialize()
        parameter.set_data(mx.nd.array(arrays[name]))
    return network


def _gluon_name(name: str) -> str:
    layer, _, kind = name.rpartition(".")
    if "bn" in layer or layer.endswith("downsample.1"):
        kind = {"weight": "gamma", "bias": "beta"}.get(kind, kind)
    if match := re.fullmatch(r"layer(\d)\.(\d)\.(.*)", layer):
        return f"features.{int(match[1]) + 3}.{match[2]}.{_PARTS.get(match[3], match[3])}.{kind}"
    return {"conv1": "features.0", "bn1": "features.1", "fc": "output"}[layer] + f".{kind}"
