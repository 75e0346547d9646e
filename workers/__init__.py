"""Celery workers: the step, call and delivery tasks, and the pool that runs them."""
