"""The providers, chosen by OFFPATH_MODEL. An SDK is slow to import, so only `open_model` imports one."""

import os
from importlib.util import find_spec

from offpath.errors import SetupError
from offpath.models.base import Model
from offpath.settings import Settings

__all__ = ["check_model", "open_model"]


def check_model(settings: Settings) -> None:
    """Raise a SetupError if the chosen provider lacks its key or its SDK."""
    if settings.model.startswith("gemini:"):
        if not (has_gemini_key() or vertex_is_chosen()):
            raise SetupError(
                "Gemini needs a key: set GEMINI_API_KEY, or GOOGLE_GENAI_USE_VERTEXAI=true for Vertex AI. "
                "For another provider, set OFFPATH_MODEL=openai:NAME."
            )
    elif find_spec("openai") is None:
        raise SetupError('An openai: model needs the openai extra: run pip install ".[openai]" in a clone of Offpath.')
    elif not (_is_set("OPENAI_API_KEY") or _is_set("OPENAI_BASE_URL") or settings.model_base_url):
        raise SetupError("OpenAI needs a key: set OPENAI_API_KEY, or OFFPATH_MODEL_BASE_URL for a server of your own.")


def open_model(settings: Settings) -> Model:
    """Call it once per process, inside the event loop that will use it. Raises SetupError."""
    check_model(settings)
    if settings.model.startswith("gemini:"):
        from offpath.models.gemini import Gemini

        return Gemini(settings)
    from offpath.models.openai import OpenAI

    return OpenAI(settings)


def _is_set(variable: str) -> bool:
    return bool(os.environ.get(variable, "").strip())


def has_gemini_key() -> bool:
    return _is_set("GEMINI_API_KEY") or _is_set("GOOGLE_API_KEY")


def vertex_is_chosen() -> bool:
    switch = os.environ.get("GOOGLE_GENAI_USE_ENTERPRISE", os.environ.get("GOOGLE_GENAI_USE_VERTEXAI", ""))
    return switch.lower() in ("true", "1")
