"""The frameworks and runtimes, each behind the roles in `core.roles`."""
