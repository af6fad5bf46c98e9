"""The YAML configs of the 2.x API, and their object forms."""
