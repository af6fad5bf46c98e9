"""Rounds a language model's weights to a few bits, a block at a time."""
