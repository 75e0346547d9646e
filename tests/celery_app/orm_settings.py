"""A project with persistent connections and no health checks, and logging that would silence or expose Offpath's."""

import os

INSTALLED_APPS = ["django.contrib.contenttypes"]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": os.environ["TEST_POSTGRES"],
        "USER": "shop",
        "NAME": "postgres",
        "CONN_MAX_AGE": None if os.environ["TEST_CONNECTIONS"] == "persistent" else 0,
        "OPTIONS": {"application_name": "tools", "pool": os.environ["TEST_CONNECTIONS"] == "pooled"},
    }
}
LOGGING = {
    "version": 1,
    "disable_existing_loggers": True,
    "handlers": {"nowhere": {"class": "logging.NullHandler"}},
    "root": {"handlers": ["nowhere"]},
}
