"""Pruning of a PyTorch module in place: layers, blocks, criteria, and the pruner that composes them."""
