"""Methods turn a recipe into a plan, from a graph and the tensors that flow through it."""
