"""Users' code runs in child processes, so that none of it can stop the worker. See docs/architecture.md."""
