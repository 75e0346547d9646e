"""A Celery app that keeps out of the way of the user's."""

from typing import Any

from celery import Celery
from celery.loaders.base import BaseLoader


class _Loader(BaseLoader):  # type: ignore[misc]
    def read_configuration(self, env: str = "") -> dict[str, Any]:
        return {}


class OwnApp(Celery):  # type: ignore[misc]
    """Ignores the user's CELERY_* variables. They win over any setting, so this overrides attributes instead."""

    backend_cls = "disabled"

    def __init__(self) -> None:
        super().__init__("offpath", loader=_Loader, fixups=[], set_as_current=False)
