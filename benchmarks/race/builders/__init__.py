"""Calls to the peers themselves. Imported only by the child process that builds one recipe."""
