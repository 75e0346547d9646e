"""All that touches the internals of Celery and kombu."""
