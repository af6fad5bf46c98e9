"""Chooses each layer's bits and group size, and judges a language model by its written file."""
