"""Language models as ONNX files with a key-value cache."""
