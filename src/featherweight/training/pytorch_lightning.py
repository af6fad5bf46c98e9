"""Compression inside the `Trainer` of `pytorch_lightning`."""

# ruff: noqa: E402 (the extra is checked for before it is imported)

from featherweight.engine.core.extras import require

require("The Lightning callback", ["torch", "pytorch_lightning"], "lightning")

from pytorch_lightning import Callback

from featherweight.training.trainers.lightning_hooks import LightningHooks

__all__ = ["CompressionCallback"]


class CompressionCallback(LightningHooks, Callback):
    """`Trainer(callbacks=[CompressionCallback(confs)])`."""
