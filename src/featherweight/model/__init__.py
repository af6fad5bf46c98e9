"""The model wrappers of the 2.x API."""

from __future__ import annotations

import logging
import sys
from typing import cast

from featherweight.engine.backends.mindspore import is_cell
from featherweight.engine.backends.mxnet import is_mxnet_model
from featherweight.model.base import BaseModel
from featherweight.model.onnx_model import ONNXModel

__all__ = ["BaseModel", "Model", "ONNXModel"]


def Model(root: object, **kwargs: object) -> BaseModel:
    """The wrapper for a model's framework. A wrapper passes through."""
    if kwargs:
        logging.getLogger("featherweight").warning("No effect on Model: %s.", ", ".join(kwargs))
    if isinstance(root, BaseModel):
        return root
    if is_mxnet(root):
        from featherweight.model.mxnet_model import MXNetModel

        return MXNetModel(root)
    if is_cell(root):
        from featherweight.model.mindspore_model import MindSporeModel

        return cast(BaseModel, MindSporeModel(root))
    if not is_module(root):
        return ONNXModel(root)
    from featherweight.model.torch_model import PyTorchModel

    return PyTorchModel(root)


def is_module(model: object) -> bool:
    """Whether it is a PyTorch module, or the wrapper of one. Whoever holds one has imported torch."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_mxnet(model: object) -> bool:
    """Whether it is a Gluon block, a (symbol, args, auxs) triple, a checkpoint, or the wrapper of one."""
    return model.framework() == "mxnet" if isinstance(model, BaseModel) else is_mxnet_model(model)
