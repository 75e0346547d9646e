"""Any Chat Completions server: OpenAI, Ollama, vLLM, llama.cpp and the like.

The openai package reads its own settings and gives the address and headers. The request goes out on aiohttp, as
Gemini's does, which costs a fraction of the package's own client. A test compares the two ways.
"""

import os
from collections.abc import Callable
from typing import Any

import aiohttp
import openai

from offpath.errors import SetupError
from offpath.models.base import Prompt, Reply
from offpath.models.openai_reply import OpenAIReplyBuilder, openai_error
from offpath.models.openai_request import OpenAIRequests
from offpath.models.transport import attempt, open_session, read_reply, request_options
from offpath.settings import Settings

_NO_KEY = "unused"  # The package insists on a key, which a server of one's own may not need.


class OpenAI:
    def __init__(self, settings: Settings) -> None:
        self._model, self._timeout = settings.model, settings.model_timeout
        self._requests = OpenAIRequests(settings.model)
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        address: dict[str, Any] = {"base_url": settings.model_base_url} if settings.model_base_url else {}
        try:
            with openai.OpenAI(api_key=key or _NO_KEY, **address) as client:
                headers = {**client.auth_headers, **client.default_headers}
                base = client.base_url
        except openai.OpenAIError as error:
            raise SetupError(f"The openai package cannot be set up: {error}") from None
        if headers.get("Authorization") == f"Bearer {_NO_KEY}":
            del headers["Authorization"]
        self._url = str(base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions"))
        self._options = {
            **request_options(self._url, openai_error),
            "headers": {name: value for name, value in headers.items() if isinstance(value, str)},
            "timeout": aiohttp.ClientTimeout(total=self._timeout),
        }
        self._session = open_session()

    async def step(self, prompt: Prompt, on_text: Callable[[str], None] | None = None) -> Reply:
        builder = OpenAIReplyBuilder(self._model)
        body = self._requests.body(prompt, streamed=on_text is not None)
        with attempt(builder, self._timeout):
            await read_reply(await self._session.post(self._url, data=body, **self._options), builder, on_text)
            return builder.conclude()

    async def aclose(self) -> None:
        await self._session.close()
