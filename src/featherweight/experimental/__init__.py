"""The names that 2.x also offers under `experimental`."""
