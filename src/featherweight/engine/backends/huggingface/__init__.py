"""Hugging Face classifiers and sentence encoders, by folder or id. Nothing heavy is imported until one is opened."""

from featherweight.engine.backends.huggingface.pretrained import Pretrained, is_pretrained, open_pretrained

__all__ = ["Pretrained", "is_pretrained", "open_pretrained"]
