"""Readers of users' data, and metrics."""
