"""Distillation of PyTorch modules: the teacher, the features of both models, and the losses between them."""
