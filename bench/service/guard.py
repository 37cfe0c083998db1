"""Decides who may reach the pages and the API, and as what.

It also keeps other web sites out. Loopback alone does not: any page in the user's browser can send requests to it.
"""

from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bench.service import login
from bench.service.tokens import Keys, Role
from bench.spec.servers import is_loopback

ROLE_HEADER = "x-inferwatch-role"  # how routes and pages learn it. A caller's own is overwritten.
HEALTH = "/api/health"  # open to all, for probes
MAX_BODY_BYTES = 1 << 20
_PROXIED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip")


def refusal(headers: Headers, *, has_login: bool = False) -> str | None:
    host = headers.get("host", "").lower()
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    # A site can point its own name at 127.0.0.1, and a proxy brings strangers in through it.
    if not has_login and (not is_loopback(name) or any(each in headers for each in _PROXIED)):
        return "This service answers to localhost only. Behind a proxy, start it with --require-token."
    ours = (f"http://{host}", f"https://{host}") if has_login else (f"http://{host}",)
    if headers.get("origin", ours[0]).lower() not in ours:
        return "Requests from other web sites are refused. A proxy must pass the Host header on, with its port."
    return None


class Guard:
    """ASGI middleware, so that it covers the pages' WebSocket as well as the API."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app, self._keys = app, keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_unframed(message: Message) -> None:
            if message["type"] == "http.response.start":  # in a frame, a site could steer the user's clicks
                MutableHeaders(scope=message)["X-Frame-Options"] = "SAMEORIGIN"
            await send(message)

        if scope["type"] not in ("http", "websocket"):
            await self._app(scope, receive, send)
        elif not isinstance(verdict := await self._judge(scope, receive), Response):
            MutableHeaders(scope=scope)[ROLE_HEADER] = verdict
            await self._app(scope, receive, send_unframed)
        elif scope["type"] == "http":
            await verdict(scope, receive, send_unframed)
        else:
            await send({"type": "websocket.close", "code": 1008})

    async def _judge(self, scope: Scope, receive: Receive) -> Role | Response:
        caller, keys, path = HTTPConnection(scope), self._keys, scope["path"]
        if reason := refusal(caller.headers, has_login=keys.are_required):
            return JSONResponse({"error": reason}, 403)
        if (scope.get("method"), path) in (("GET", HEALTH), ("HEAD", HEALTH)):
            return "viewer"
        if keys.are_required and (scope.get("method"), path) == ("POST", login.SIGN_IN):
            return await login.sign_in(Request(scope, receive), keys)
        if keys.are_required and path == login.SIGN_OUT:
            return login.sign_out(keys)
        is_api = path.startswith(("/api/", "/metrics"))
        if not (role := self._role(caller)):
            if not is_api:
                query = scope["query_string"].decode(errors="replace")
                return login.form("/" if path == login.SIGN_IN else path + f"?{query}" * bool(query))
            error = "the token is not this service's." if "authorization" in caller.headers else "a token is required."
            return JSONResponse({"error": error}, 401, {"WWW-Authenticate": "Bearer"})
        if not is_api and ("transfer-encoding" in caller.headers or _length(caller.headers) > MAX_BODY_BYTES):
            return JSONResponse({"error": f"a request has at most {MAX_BODY_BYTES >> 20} MB."}, 413)
        return role

    def _role(self, caller: HTTPConnection) -> Role | None:
        scheme, _, token = caller.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self._keys.role_of(token.strip())
        if not self._keys.are_required:
            return "operator"
        return self._keys.role_of_cookie(caller.cookies.get(login.cookie_name(self._keys), ""))


def _length(headers: Headers) -> int:
    return int(headers.get("content-length", 0))  # the server has refused one that is no number
