"""Whole jobs: load, search, verify, write."""
