"""`compress` for a causal language model."""
