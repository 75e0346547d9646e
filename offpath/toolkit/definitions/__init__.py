"""Turning the operator's files, functions and JSON Schemas into tools."""
