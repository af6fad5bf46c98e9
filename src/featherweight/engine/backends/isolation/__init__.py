"""Runs a runtime in a child process, so that a crash in its native code fails one trial and not the search."""
