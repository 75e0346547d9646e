"""The Celery worker: one task module per job."""
