"""Trains an ONNX graph: runs it in torch, and distils the original into its layers."""
