"""Finds the channels that can only go together, and removes those that pruning has emptied."""
