"""Worked examples. Run each from the root of the repository with `python -m`."""
