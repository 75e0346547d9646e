"""For trying the shop on your own machine only."""

import os
from pathlib import Path

SECRET_KEY = "not-a-secret"
ALLOWED_HOSTS = ["localhost", "127.0.0.1"]
ROOT_URLCONF = "shop.urls"
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "shop"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": Path(__file__).parents[1] / "db.sqlite3"}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"

CELERY_BROKER_URL = CELERY_RESULT_BACKEND = os.environ.get("SHOP_REDIS_URL", "redis://localhost:6379/1")
CELERY_TASK_ROUTES = {"shop.tasks.send_invoice": {"queue": "mail"}}

OFFPATH_URL = os.environ.get("OFFPATH_URL", "http://localhost:8000")
