"""Measurements of featherweight against other tools. Not part of the installed package."""
