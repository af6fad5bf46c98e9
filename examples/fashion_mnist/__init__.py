"""A small CNN on Fashion-MNIST, trained in float and then with quantization."""
