"""Helpers of the 2.x API."""
