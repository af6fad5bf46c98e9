"""Changes to a float model that keep its outputs."""
