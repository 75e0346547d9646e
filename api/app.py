"""The FastAPI application, behind its access checks."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from .access import Access
from .problems import answer_with_problems
from .records import ProblemDocument
from .routes import batches, calls, console, conversations, deliveries, health, responses, tools, turns
from .services import Services

_PROBLEM = {
    "description": "A problem",
    "content": {"application/problem+json": {"schema": ProblemDocument.model_json_schema()}},
}


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        if self.openapi_schema:
            return self.openapi_schema
        document = super().openapi()
        components = document["components"]
        for path in document["paths"].values():
            for operation in path.values():
                for content in operation.get("requestBody", {}).get("content", {}).values():
                    components["schemas"] |= content.get("schema", {}).pop("$defs", {})
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}, {}]
        return document


def create_app(services: Services) -> ASGIApp:
    api = _Api(
        title="Offpath",
        summary="Runs the function calls a model asks for, off the request path.",
        version=version("offpath"),
        redoc_url=None,
        redirect_slashes=False,
        responses={"default": _PROBLEM},
        generate_unique_id_function=lambda route: route.name,
        # Its spans and logs would hold URLs, and links carry their tokens there.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for routes in (turns, calls, conversations, batches, responses, deliveries, tools, health, console):
        api.include_router(routes.router)
    answer_with_problems(api)
    app = Access(api, services)
    if not services.settings.cors_origins:
        return app
    return CORSMiddleware(
        app, services.settings.cors_origins, ["GET", "POST", "DELETE"], ["*"], expose_headers=["Retry-After"]
    )
