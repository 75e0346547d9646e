"""Benchmarks over real processes. Run each from the checkout, as `python -m benchmarks.NAME`."""
