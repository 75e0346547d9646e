"""The console: static files that hold no data, and so need no key."""

from functools import cache
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from ..problems import Problem
from ..services import services_of

MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = {
    "Content-Security-Policy": POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # Otherwise an upgrade mixes old modules with new.
}

router = APIRouter(tags=["operations"])


@router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
async def console_page() -> Response:
    return await console_file("index.html")


@router.get("/console/{name}", include_in_schema=False)
async def console_file(name: str) -> Response:
    if name not in _files():
        raise Problem(404, "not_found", "The console has no such file.")
    content, media_type = _files()[name]
    return Response(content, headers=HEADERS, media_type=media_type)


@router.get("/v1/stack")
async def describe_stack(request: Request) -> dict[str, str | None]:
    """The model's name and Flower's address."""
    settings = services_of(request).settings
    return {"model": settings.model, "flower_url": settings.flower_url}


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    return {
        file.name: (file.read_bytes(), media_type)
        for file in (files("offpath.api") / "console").iterdir()
        if (media_type := MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }
