"""Gemini through google-genai, in manual mode: the SDK never runs a function.

The SDK finds the credentials, builds the address and sends the request. Its public methods also convert the whole
history to Pydantic models and back on every step, and drop fields they don't know, so this module enters one layer
below them. That layer is private: the SDK stays on its tested minor version, and a test compares the two ways.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import aiohttp
from google import genai
from google.auth.exceptions import GoogleAuthError, TransportError
from google.genai import _transformers, types

from offpath.errors import SetupError
from offpath.models import vertex_is_chosen
from offpath.models.base import ModelError, Prompt, Reply
from offpath.models.failures import unavailable
from offpath.models.gemini_reply import CREDENTIALS, GeminiDraft, gemini_error
from offpath.models.gemini_request import GeminiRequests
from offpath.models.transport import attempt, open_session, read_reply, request_options
from offpath.settings import Settings

MAX_CONTINUATIONS = 16


class Gemini:
    def __init__(self, settings: Settings) -> None:
        self._model, self._timeout = settings.model, settings.model_timeout
        self._requests = GeminiRequests(settings.model)
        self._session = open_session()
        options = types.HttpOptions(
            base_url=settings.model_base_url, timeout=round(self._timeout * 1000), aiohttp_client=self._session
        )
        try:
            self._client = genai.Client(http_options=options, **_vertex_project(settings))
            self._api = self._client._api_client
            path = _transformers.t_model(self._api, settings.model.removeprefix("gemini:"))
            self._whole = self._api._build_request("post", f"{path}:generateContent", {})
            self._streamed = self._api._build_request("post", f"{path}:streamGenerateContent?alt=sse", {})
        except (ValueError, GoogleAuthError) as error:
            self._session.detach()
            raise SetupError(f"Gemini cannot be set up: {error} Check OFFPATH_MODEL, and {CREDENTIALS}.") from None
        self._api._async_client_session_request_args.update(request_options(self._whole.url, gemini_error))

    async def step(self, prompt: Prompt, on_text: Callable[[str], None] | None = None) -> Reply:
        draft = GeminiDraft(self._model)
        with attempt(draft, self._timeout):
            token = None
            for continuations in range(MAX_CONTINUATIONS + 1):
                response = await self._send(self._requests.body(prompt, token), streamed=on_text is not None)
                await read_reply(response, draft, on_text)
                if continuations == MAX_CONTINUATIONS or not (token := draft.continue_with()):
                    break
            return draft.conclude()

    async def aclose(self) -> None:
        await self._client.aio.aclose()
        self._client.close()
        await self._session.close()

    async def _send(self, body: bytes, *, streamed: bool) -> aiohttp.ClientResponse:
        template = self._streamed if streamed else self._whole
        request = replace(template, headers=dict(template.headers), data=body)
        try:
            # With `stream`, the SDK hands over the reply unread.
            sent = await self._api._async_request_once(request, stream=True, implicit_retry=False)
        except GoogleAuthError as error:
            if error.retryable or isinstance(error, TransportError):
                raise unavailable("Google's token service did not answer.") from None
            message = f"Google Cloud gave no token ({type(error).__name__}). Check GOOGLE_APPLICATION_CREDENTIALS."
            raise ModelError("model_auth", message) from None
        return cast(aiohttp.ClientResponse, sent.response_stream)


def _vertex_project(settings: Settings) -> dict[str, Any]:
    """Given another address, the SDK ignores the project in its own variables, and then sends no credentials."""
    project = os.environ.get("GOOGLE_CLOUD_PROJECT")
    if not (settings.model_base_url and project and vertex_is_chosen()):
        return {}
    return {"project": project, "location": os.environ.get("GOOGLE_CLOUD_LOCATION") or "global"}
