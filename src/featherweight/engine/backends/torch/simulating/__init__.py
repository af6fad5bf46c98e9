"""Quantization under gradients."""
