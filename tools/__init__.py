"""The example tools, and the adapters that make tools of Celery tasks, HTTP endpoints and MCP servers."""
