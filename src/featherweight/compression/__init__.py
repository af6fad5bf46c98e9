"""The 2.x package of compression techniques."""
