"""The Responses API, over turns."""
