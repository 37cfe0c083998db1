"""HTTP to one server: no proxy, no redirect and no retry, since each would be timed as the server's doing."""

import json
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import aiohttp

from bench.engines.servers import sse
from bench.engines.servers.reply import ReadChunk, Reply, complaint_in
from bench.spec.errors import RunError
from bench.spec.secrets import redacted
from bench.spec.servers import Server

clock = time.perf_counter

QUESTION_SECONDS = 30.0
MAX_BODY_BYTES = 64 << 20
MAX_COMPLAINT = 300


class Unreachable(RunError):
    """Nothing answered."""


@dataclass(frozen=True)
class Response:
    status: int
    text: str

    @property
    def fields(self) -> dict[str, Any]:
        """The JSON object of a success, else nothing."""
        try:
            body = json.loads(self.text) if self.status == 200 else None
        except (ValueError, RecursionError):
            body = None
        return body if isinstance(body, dict) else {}


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes  # encoded before the timing starts
    read: ReadChunk
    output_tokens: int


class Connection:
    def __init__(self, server: Server, session: aiohttp.ClientSession) -> None:
        self.server = server
        self._session = session
        self._secrets = server.secrets()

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
                return Response(response.status, await _text(response))
        except (aiohttp.ClientError, TimeoutError) as error:
            reason = self.quote(str(error)) or f"nothing came in {timeout.total:g} s"
            raise Unreachable(
                f"{self.server.url} does not answer ({reason}). Start the server, or check url."
            ) from None

    async def stream(self, request: Request, due: float | None = None) -> Reply:
        """A failure is part of the reply, and is not raised."""
        reply = Reply(clock() if due is None else due, clock())
        try:
            async with self._session.post(
                self.server.url + request.path,
                data=request.body,
                allow_redirects=False,
                trace_request_ctx={"reply": reply},
            ) as response:
                reply.status = response.status
                if response.status != 200:
                    reply.fail(f"HTTP {response.status}", clock(), complaint_in(await _text(response)))
                elif response.content_type == "application/json":
                    reply.fail("the reply was not streamed", clock(), complaint_in(await _text(response)))
                else:
                    await _read_events(response, reply, request.read)
        except TimeoutError:
            reply.fail("it took longer than request_timeout_s", clock())
        except aiohttp.ClientError as error:
            reply.fail("the stream was cut" if reply.status else "the connection failed", clock(), str(error))
        reply.complaint = self.quote(reply.complaint)
        return reply

    def quote(self, text: str) -> str:
        """A server's words, fit for a message: servers repeat a wrong key."""
        return " ".join(redacted(text, self._secrets).split())[:MAX_COMPLAINT]

    def refusal(self, status: int) -> RunError:
        variable = self.server.api_key_env
        fix = f"Check the key in {variable}." if variable else "Set api_key_env to the variable that holds its key."
        return RunError(f"{self.server.name} refused us (HTTP {status}). {fix}")


@asynccontextmanager
async def connect(server: Server, request_seconds: float = QUESTION_SECONDS) -> AsyncIterator[Connection]:
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}  # compression holds chunks back
    if server.api_key_env:
        headers["Authorization"] = f"Bearer {api_key(server)}"
    trace = aiohttp.TraceConfig()
    trace.on_request_chunk_sent.append(_note_write)
    # A connection for each request: a server may close an idle one just as it is used again, which would count
    # as its failure. Times run from the write, so connecting is no part of them.
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    timeout = aiohttp.ClientTimeout(request_seconds)
    async with aiohttp.ClientSession(
        connector=connector, headers=headers, timeout=timeout, trace_configs=[trace]
    ) as session:
        yield Connection(server, session)


def api_key(server: Server) -> str:
    key = os.environ.get(server.api_key_env, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise RunError(
            f"{server.api_key_env} holds no usable API key on this worker. Set it where Inferwatch is started: "
            "for the service, if one is running."
        )
    return key


async def _note_write(_session: object, context: SimpleNamespace, _chunk: object) -> None:
    if context.trace_request_ctx:
        context.trace_request_ctx["reply"].sent = clock()


async def _read_events(response: aiohttp.ClientResponse, reply: Reply, read: ReadChunk) -> None:
    parser, size = sse.Parser(), 0
    while not reply.done:
        packet = await response.content.readany()
        at = clock()
        for event in parser.feed(packet) if packet else parser.close():
            reply.take(event, at, read)
        if (size := size + len(packet)) > MAX_BODY_BYTES:
            reply.fail(f"the reply was over {MAX_BODY_BYTES >> 20} MB", at)
        if not packet:
            break
    reply.close(clock())


async def _text(response: aiohttp.ClientResponse) -> str:
    content = bytearray()
    while len(content) < MAX_BODY_BYTES and (packet := await response.content.readany()):
        content += packet
    return content.decode(errors="replace")
