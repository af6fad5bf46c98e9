"""Compression inside the `Trainer` of `lightning.pytorch`."""

# ruff: noqa: E402 (the extra is checked for before it is imported)

from featherweight.engine.core.extras import require

require("The Lightning callback", ["torch", "lightning"], "lightning")

from lightning.pytorch import Callback

from featherweight.training.trainers.lightning_hooks import LightningHooks

__all__ = ["CompressionCallback"]


class CompressionCallback(LightningHooks, Callback):
    """`Trainer(callbacks=[CompressionCallback(confs)])`."""
