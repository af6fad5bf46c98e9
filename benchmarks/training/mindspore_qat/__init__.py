"""Quantization-aware training of MindSpore networks on Fashion-MNIST."""

import os

# With AVX-512, the oneDNN in MindSpore 2.10 picks its reference convolution, which is some thirty times slower.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
