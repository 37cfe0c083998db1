"""Keeps other web sites out. Loopback alone does not: any page in the user's browser can send requests to it."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bench.spec.servers import is_loopback


def refusal(headers: Headers) -> str | None:
    host = headers.get("host", "").lower()
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if not is_loopback(name):  # a site can point its own name at 127.0.0.1
        return "This service answers to localhost only."
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        return "Requests from other web sites are refused."
    return None


class Guard:
    """ASGI middleware, so that it covers the pages' WebSocket as well as the API."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframed(message: Message) -> None:
            if message["type"] == "http.response.start":  # in a frame, a site could steer the user's clicks
                MutableHeaders(scope=message)["X-Frame-Options"] = "SAMEORIGIN"
            await send(message)

        reason = refusal(Headers(scope=scope)) if scope["type"] in ("http", "websocket") else None
        if reason is None:
            await self._app(scope, receive, send_unframed)
        elif scope["type"] == "http":
            await JSONResponse({"error": reason}, 403)(scope, receive, send)
        else:
            await send({"type": "websocket.close", "code": 1008})
