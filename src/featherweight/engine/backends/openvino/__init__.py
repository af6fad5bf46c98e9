"""OpenVINO as a runtime for ONNX files. Only `library` imports it."""
