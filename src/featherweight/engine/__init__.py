"""The one engine behind every door. Its layers are listed in docs/architecture.md."""
