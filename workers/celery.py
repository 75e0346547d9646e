"""The app for Celery's own command line: `celery -A offpath.workers inspect active`."""

from offpath.settings import load_settings

from .celery_parts.app import make_app

app = make_app(load_settings())
