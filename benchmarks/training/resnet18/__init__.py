"""What quantization-aware training of ResNet-18 costs, and how fast its result runs."""
