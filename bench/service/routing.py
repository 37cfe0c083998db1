"""Serves the API's functions over HTTP: bodies, roles, limits and errors."""

import json
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from bench.service import metrics
from bench.service.api import ENDPOINTS, Call, Endpoint
from bench.service.guard import HEALTH, MAX_BODY_BYTES, ROLE_HEADER
from bench.service.reports import Render
from bench.service.service import QueueFull, Service
from bench.spec.errors import InputError, RunError
from storage.connection import StorageError
from storage.sandbox import QueryError

_ALLOWED = {"viewer": ("viewer", "operator", "owner"), "operator": ("operator", "owner"), "owner": ("owner",)}
_REFUSALS = {
    "operator": "the viewers' token can only read. Use the operators'.",
    "owner": "only a command on the service's machine can do this.",
}


def routes(service: Service, render: Render) -> list[Route]:
    async def answer(endpoint: Endpoint, request: Request) -> JSONResponse:
        try:
            if (role := request.headers[ROLE_HEADER]) not in _ALLOWED[endpoint.role]:
                raise HTTPException(403, _REFUSALS[endpoint.role])
            body = await _body(request, None if role == "owner" else endpoint.max_bytes or MAX_BODY_BYTES)
            call = Call(service, body, request.path_params.get("id", ""), role == "owner", render)
            return _Json(await run_in_threadpool(endpoint.handler, call))
        except HTTPException as error:
            return _Json({"error": error.detail}, error.status_code)
        except (InputError, QueryError) as error:
            return _Json({"error": str(error)}, 429 if isinstance(error, QueueFull) else 400)
        except (StorageError, RunError) as error:
            return _Json({"error": str(error)}, 500)

    def health(_request: Request) -> JSONResponse:
        problems = service.problems()  # named in /api/status only, since anyone may ask here
        return _Json({"status": "failing" if problems else "ok"}, 503 if problems else 200)

    def not_found(_request: Request) -> JSONResponse:
        return _Json({"error": "there is no such route."}, 404)

    return [
        Route(HEALTH, health),
        Route("/metrics", lambda _: Response(metrics.exposition(service), media_type=metrics.CONTENT_TYPE)),
        *(Route(f"/api{each.path}", partial(answer, each), methods=[each.method]) for each in ENDPOINTS),
        # Or Streamlit answers with a page.
        Route("/api/{rest:path}", not_found, methods=["GET", "POST", "PUT", "PATCH", "DELETE"]),
    ]


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, since an error may repeat a lone surrogate of the caller's."""
        return json.dumps(content, allow_nan=False).encode()


async def _body(request: Request, limit: int | None) -> dict[str, Any]:
    content = bytearray()
    async for chunk in request.stream():
        content += chunk
        if limit and len(content) > limit:
            raise HTTPException(413, f"a request has at most {limit >> 20} MB.")
    try:
        body = json.loads(content or b"{}")
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError("the request's body must be a JSON object.")
    return body
