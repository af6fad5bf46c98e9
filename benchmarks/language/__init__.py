"""Four-bit language models against the peers': perplexity, size, generation speed, and the cost of a run."""
