"""Turning what a tool returns or raises into an outcome that can be stored."""
