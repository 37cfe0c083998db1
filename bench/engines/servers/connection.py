"""HTTP to one server: no proxy, no redirect and no retry, since each would be timed as the server's doing."""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from ctypes import c_double
from dataclasses import dataclass
from typing import Any

import aiohttp
from aiohttp.http import SERVER_SOFTWARE
from yarl import URL

from bench.engines.servers.event_loop import clock as clock
from bench.engines.servers.reading import MAX_BODY_BYTES, Reader, retry_after
from bench.engines.servers.reading import Request as Request
from bench.engines.servers.reply import Reply
from bench.engines.servers.wire import Host
from bench.spec.errors import RunError
from bench.spec.servers import Server
from storage.masking.scrubber import Scrubber

QUESTION_SECONDS = 30.0
MAX_COMPLAINT = 300


class Unreachable(RunError):
    """Nothing answered."""


@dataclass(frozen=True)
class Response:
    status: int
    text: str
    retry_after: float | None = None  # the seconds that a refusal asked us to wait

    @property
    def fields(self) -> dict[str, Any]:
        """The JSON object of a success, else nothing."""
        try:
            body = json.loads(self.text) if self.status == 200 else None
        except (ValueError, RecursionError):
            body = None
        return body if isinstance(body, dict) else {}


class _Timer:
    """Makes `limit` expire at a time that may be put off meanwhile."""

    def __init__(self, limit: asyncio.Timeout, due: Callable[[], float]) -> None:
        self._limit, self._due = limit, due
        self._handle = asyncio.get_running_loop().call_later(due() - clock(), self._expire_if_due)

    def _expire_if_due(self) -> None:
        if (left := self._due() - clock()) > 0:
            self._handle = asyncio.get_running_loop().call_later(left, self._expire_if_due)
        else:
            self._limit.reschedule(0)

    def cancel(self) -> None:
        self._handle.cancel()


class Connection:
    """Questions go through aiohttp's client. Streams, which are timed, go with the same headers on a bare socket."""

    def __init__(self, server: Server, session: aiohttp.ClientSession, silence_seconds: float) -> None:
        self.server = server
        self._session = session
        self._scrub = Scrubber(server.api_keys())
        self.silence_seconds = silence_seconds
        self.last_output = c_double()  # its time, on any stream
        self._targets: dict[str, tuple[URL, Host, bytes]] = {}  # by path

    @property
    def request_seconds(self) -> float:
        return self._session.timeout.total or QUESTION_SECONDS

    async def ask(self, path: str, body: object = None, *, patient: bool = False) -> Response:
        """GET, or POST if there is a body. A `patient` one may take as long as a generation."""
        timeout = self._session.timeout if patient else aiohttp.ClientTimeout(QUESTION_SECONDS)
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                self.server.url + path,
                data=None if body is None else json.dumps(body).encode(),
                allow_redirects=False,
                timeout=timeout,
            ) as response:
                return Response(response.status, await _text(response), retry_after(response.headers))
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = self.quote(str(error)) or f"nothing came in {timeout.total:g} s"
            raise Unreachable(
                f"{self.server.url} does not answer ({reason}). Start the server, or check url."
            ) from None

    async def stream(self, request: Request, due: float | None = None) -> Reply:
        """A failure is part of the reply, and is not raised."""
        reply = Reply(clock() if due is None else due, clock())
        deadline = reply.sent + self.request_seconds
        try:
            async with asyncio.timeout(None) as limit:
                # A request that is queued behind our other ones is not waiting in silence.
                timer = _Timer(
                    limit, lambda: min(deadline, max(self.last_output.value, reply.sent) + self.silence_seconds)
                )
                await self._receive(request, reply)
        except (aiohttp.ClientError, OSError) as error:
            if not limit.expired():
                reply.fail("the stream was cut" if reply.status else "the connection failed", clock(), str(error))
            elif clock() < deadline:
                reply.fail(f"the server sent no output for {self.silence_seconds:g} s (silence_timeout_s)", clock())
            else:
                reply.fail("it took longer than request_timeout_s", clock())
        finally:
            timer.cancel()
        reply.complaint = reply.complaint and self.quote(reply.complaint)
        return reply

    async def _receive(self, request: Request, reply: Reply) -> None:
        url, host, head = self._targets.get(request.path) or self._add_target(request.path)
        reader, jar = Reader(request, reply, self.last_output), self._session.cookie_jar
        if len(jar) and (cookies := jar.filter_cookies(url).values()):
            head += f"Cookie: {'; '.join(f'{each.key}={each.coded_value}' for each in cookies)}\r\n".encode()
        try:
            await host.exchange(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(request.body), request.body), reader)
        finally:
            reader.catch_up()
            if reader.head and (given := reader.head.headers.getall("Set-Cookie", None)):
                jar.update_cookies_from_headers(given, url)

    def _add_target(self, path: str) -> tuple[URL, Host, bytes]:
        """A path's address, and the lines that all requests to it start with."""
        url = URL(self.server.url + path)
        assert url.raw_host is not None
        assert url.port is not None
        headers = {"Host": url.host_port_subcomponent, "Accept": "*/*", "User-Agent": SERVER_SOFTWARE}
        lines = (f"{name}: {value}\r\n" for name, value in (headers | dict(self._session.headers)).items())
        head = f"POST {url.raw_path_qs} HTTP/1.1\r\n{''.join(lines)}Connection: close\r\n".encode()
        target = self._targets[path] = url, Host(url.raw_host, url.port, has_tls=url.scheme == "https"), head
        return target

    def quote(self, text: str) -> str:
        """A server's words, fit for a message: servers repeat a wrong key."""
        return " ".join(self._scrub(text).split())[:MAX_COMPLAINT]

    def refusal(self, status: int) -> RunError:
        variable = self.server.api_key_env
        fix = f"Check the key in {variable}." if variable else "Set api_key_env to the variable that holds its key."
        return RunError(f"{self.server.name} refused us (HTTP {status}). {fix}")


@asynccontextmanager
async def connect(
    server: Server, request_seconds: float = QUESTION_SECONDS, silence_seconds: float = QUESTION_SECONDS
) -> AsyncIterator[Connection]:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}  # compression holds chunks back
    if server.api_key_env:
        headers["Authorization"] = f"Bearer {api_key(server)}"
    # A connection for each request: a server may close an idle one just as it is used again, which would count as
    # its failure, and a load balancer would keep it on one replica. Times run from the write, and leave connecting out.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(request_seconds)
    async with aiohttp.ClientSession(connector=connector, headers=headers, timeout=timeout) as session:
        yield Connection(server, session, silence_seconds)


def api_key(server: Server) -> str:
    key = os.environ.get(server.api_key_env, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise RunError(
            f"{server.api_key_env} holds no usable API key on this worker. Set it where Inferwatch is started: "
            "for the service, if one is running."
        )
    return key


async def _text(response: aiohttp.ClientResponse) -> str:
    content = bytearray()
    while len(content) < MAX_BODY_BYTES and (packet := await response.content.readany()):
        content += packet
    return content.decode(errors="replace")
