"""Refuses a model whose parameters are split among the ranks."""

from __future__ import annotations

from torch import nn

from featherweight.engine.core.errors import InputError


def sharded_by(root: nn.Module) -> str | None:
    # FSDP's own parameters are whole during a pass, so its mark on the modules is what always shows.
    for module in root.modules():
        if vars(module).get("_is_fsdp_managed_module") or type(module).__name__ == "FullyShardedDataParallel":
            return "FSDP"
    for parameter in root.parameters():
        if type(parameter).__name__ == "DTensor":
            return "DTensor"
        if hasattr(parameter, "ds_id") or hasattr(parameter, "_hp_mapping"):
            return "DeepSpeed's ZeRO"
    return None


def require_whole(root: nn.Module, purpose: str) -> None:
    if sharder := sharded_by(root):
        raise InputError(
            f"{purpose} needs whole parameters on every rank, and this model's are sharded by {sharder}. Use "
            "DistributedDataParallel, or load the full state dict into a plain model and compress that."
        )
