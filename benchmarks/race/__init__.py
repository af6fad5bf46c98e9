"""Races featherweight against every post-training recipe of its peers: `python -m benchmarks.race --help`."""
