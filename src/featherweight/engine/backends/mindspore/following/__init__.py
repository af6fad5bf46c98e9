"""Finds the data flow of a network from its code alone, since `apply` is given no inputs."""
