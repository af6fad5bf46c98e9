"""PyTorch modules, as they are: a function mode sees each call that they make, and no layer is swapped."""
