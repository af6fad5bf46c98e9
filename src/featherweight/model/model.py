"""The wrappers, under their full path in 2.x."""

from featherweight.model import BaseModel, Model

__all__ = ["BaseModel", "Model"]
