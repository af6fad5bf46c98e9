"""The model wrappers of the 2.x API."""

from __future__ import annotations

import logging

from featherweight.model.base import BaseModel
from featherweight.model.onnx_model import ONNXModel

__all__ = ["BaseModel", "Model", "ONNXModel"]


def Model(root: object, **kwargs: object) -> BaseModel:
    """The wrapper for a model's framework. A wrapper passes through."""
    if kwargs:
        logging.getLogger("featherweight").warning("No effect on Model: %s.", ", ".join(kwargs))
    return root if isinstance(root, BaseModel) else ONNXModel(root)
