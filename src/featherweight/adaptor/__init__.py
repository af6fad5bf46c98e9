"""The adaptors of the 2.x API: one class per framework, for scripts that drive quantization themselves."""

from featherweight.adaptor.adaptor import FRAMEWORKS, Adaptor, adaptor_registry
from featherweight.adaptor.query import QueryBackendCapability

__all__ = ["FRAMEWORKS", "Adaptor", "QueryBackendCapability", "adaptor_registry"]
