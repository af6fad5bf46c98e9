"""Real models from other exporters, without labels: featherweight beside its peers."""
