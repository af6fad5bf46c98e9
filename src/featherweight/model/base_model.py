"""The base of the wrappers, under its path in 2.x."""

from featherweight.model.base import BaseModel

__all__ = ["BaseModel"]
