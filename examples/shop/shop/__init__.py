"""A small Django shop with a Celery app of its own. docs/django.md gives it an assistant."""

from .celery import app as celery_app

__all__ = ["celery_app"]
