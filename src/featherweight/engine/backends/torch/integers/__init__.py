"""The converted module: integer weights, and the kernels that run them."""
