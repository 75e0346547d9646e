"""Seeded traffic and faults over real processes, and a checker for the promises. Run it as `python -m tests.chaos`."""
