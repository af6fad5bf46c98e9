"""Causal language models of transformers, run a block at a time. No code here knows an architecture."""
