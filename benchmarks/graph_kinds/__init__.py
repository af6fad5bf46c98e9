"""Seeded random ONNX graphs, made of the awkward things that real exports have, and the checks that they must pass."""
