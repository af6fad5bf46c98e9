"""Modules and exported programs on their way to ONNX."""
