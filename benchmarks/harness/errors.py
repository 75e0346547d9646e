"""The one way a benchmark fails."""


class BenchmarkError(Exception):
    """A stack did not start, or did its work wrong. No figure from that run counts."""
