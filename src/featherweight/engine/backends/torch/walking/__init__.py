"""Sees every torch call that a module makes, and names its layers and the tensors between them."""
