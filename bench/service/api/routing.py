"""What all routes have in common: roles, limits on bodies, and the form of replies and errors."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine
from functools import wraps
from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import Message

from bench.config.validation import explain
from bench.scheduling.run_queue import QueueFull
from bench.service.api.bodies import Error
from bench.service.api.guard import ROLE_HEADER, body_limit, too_large
from bench.service.api.tokens import AccessRole
from bench.service.records import to_json
from bench.spec.errors import Conflict, InputError, NotFound, RunError
from storage.errors import StorageError
from storage.records import MAX_LABEL

F = TypeVar("F", bound=Callable[..., Any])

ROLE = "x-least-role"  # in the OpenAPI document
_ALLOWED = {"viewer": ("viewer", "operator", "owner"), "operator": ("operator", "owner"), "owner": ("owner",)}
_REFUSALS = {
    "operator": "the viewers' token can only read. Use the operators'.",
    "owner": "only a command on the service's machine can do this.",
}
_STATUSES: dict[type[InputError], int] = {NotFound: 404, Conflict: 409, QueueFull: 429}
_ONE_LINE = f"names and labels are one line of at most {MAX_LABEL} characters; got {{!r:.80}}."
# For a value of the wrong type, where the field has better words than the type's name.
_WRONG_TYPE = {
    **dict.fromkeys(("suite", "benchmark", "commit", "branch", "worker", "labels"), _ONE_LINE),
    **dict.fromkeys(("since", "until"), "{!r:.80} is no day. Write it as 2026-03-31."),
    "reason": "say why the run should not count, as text.",
    "note": "a note is text.",
}


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """In ASCII, since an error may repeat a lone surrogate of the caller's."""
        return json.dumps(to_json(content), allow_nan=False).encode()


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                role = (self.openapi_extra or {})[ROLE]
                if request.headers[ROLE_HEADER] not in _ALLOWED[role]:  # before the body is read
                    raise HTTPException(403, _REFUSALS[role])
                return await handle(await _with_json_body(request) if self.body_field else request)
            except RequestValidationError as error:
                return Json(Error(self._explain(error)), 400)
            except InputError as error:
                return Json(Error(str(error)), _STATUSES.get(type(error), 400))
            except (StorageError, RunError, OSError) as error:
                return Json(Error(str(error)), 500)

        return answer

    def _explain(self, failure: RequestValidationError) -> str:
        errors = failure.errors()
        error = next((each for each in errors if each["type"] != "missing"), errors[0])  # a misspelt name gives both
        body = self.body_field.field_info.annotation if self.body_field and error["loc"][0] == "body" else None
        if error["type"] == "string_type" and (wording := _WRONG_TYPE.get(error["loc"][1])):
            return wording.format(error["input"])
        if usage := getattr(body, "usage", ""):
            return str(usage)
        known = TypeAdapter(body).json_schema()["properties"] if body else ()
        return str(explain(error, ".".join(map(str, error["loc"][1:])), known, "field"))


def new_router() -> APIRouter:
    errors: dict[int | str, dict[str, Any]] = {"4XX": {"model": Error}, "5XX": {"model": Error}}
    return APIRouter(route_class=_Route, responses=errors, generate_unique_id_function=lambda route: route.name)


def add_route(router: APIRouter, method: str, path: str, role: AccessRole, **options: Any) -> Callable[[F], F]:
    """`role` is the least that it takes. The return type documents the reply, which is sent as the function gave it."""

    def register(function: F) -> F:
        @wraps(function)
        def endpoint(**arguments: Any) -> Response:
            reply = function(**arguments)
            return reply if isinstance(reply, Response) else Json(reply)

        extra = {ROLE: role} | options.pop("openapi_extra", {})
        router.add_api_route(path, endpoint, methods=[method], openapi_extra=extra, **options)
        return function

    return register


async def chunks_of(request: Request) -> AsyncIterator[bytes]:
    """The guard has refused a body that declares too large a size. This stops one that declares none."""
    size, limit = 0, body_limit(request.scope)
    async for chunk in request.stream():
        if (size := size + len(chunk)) > limit:
            raise HTTPException(413, too_large(limit))
        yield chunk


async def _with_json_body(request: Request) -> Request:
    """The body is JSON whatever its content type says, since `curl -d` calls it a form. An empty one is {}."""
    content = b"".join([chunk async for chunk in chunks_of(request)]) or b"{}"
    try:
        is_object = isinstance(json.loads(content), dict)
    except (ValueError, RecursionError):
        is_object = False
    if not is_object:
        raise InputError("the request's body must be a JSON object.")

    unread = [{"type": "http.request", "body": content}]

    async def receive() -> Message:
        return unread.pop() if unread else await request.receive()  # which tells when the caller has gone

    MutableHeaders(scope=request.scope)["content-type"] = "application/json"
    return Request(request.scope, receive)
