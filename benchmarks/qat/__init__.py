"""Quantization-aware training: its accuracy (`fashion`), and its cost and speed (`resnet18`)."""
