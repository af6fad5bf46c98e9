"""MindIR, and ONNX through the one writer."""
