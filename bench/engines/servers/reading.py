"""Reads a streamed response into its reply, as each packet arrives."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from ctypes import c_double
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, cast

from aiohttp import ClientPayloadError, StreamReader
from aiohttp.http import HttpProcessingError, HttpResponseParser, RawResponseMessage

from bench.engines.servers import sse
from bench.engines.servers.accounting import Chunk
from bench.engines.servers.patterns import Pattern, pattern_for, text_in
from bench.engines.servers.reply import OVERRUN, ReadChunk, Reply, complaint_in

MAX_BODY_BYTES = 64 << 20
SHAPES_TRIED = 8  # in a row without a match, after which a reply looks for no other pattern
_END_OF_EVENT_AND_CHUNK = re.compile(rb"\n\r?\n\r\n")


@dataclass(frozen=True)
class Request:
    path: str
    body: bytes  # encoded before the timing starts
    read: ReadChunk
    output_tokens: int
    is_structured: bool = False  # its reply is to be JSON or a call of a tool

    @property
    def most_chunks(self) -> int:
        """A server may cut its text into smaller pieces than tokens."""
        return 2 * self.output_tokens + 32

    def is_overrun(self, reply: Reply, size: int) -> bool:
        """Whether a reply of `size` bytes so far is clearly longer than was asked for.

        Some providers do not limit reasoning.
        """
        if reply.answer_chunks > self.most_chunks and reply.answer_length > 8 * self.output_tokens:
            return True
        return size > (4 << 20) + 4096 * self.output_tokens + 16 * len(self.body)  # it may repeat the prompt


class _NeverPaused:
    """What aiohttp's parser needs of a protocol. Each packet's body is taken at once, so none has to be held back."""

    _reading_paused = False  # aiohttp reads this before its version 3.14

    def pause_reading(self) -> None: ...

    def resume_reading(self, resume_parser: bool = True) -> None: ...


class Reader:
    """Parses HTTP with aiohttp, and then each event. An event like those before it is skimmed, with the same result.

    It puts the time in `last_output` when it finds output. All the streams from one server share that. `finished` has
    an error if the connection or its HTTP failed. Other failures are part of the reply.
    """

    def __init__(self, request: Request, reply: Reply, last_output: c_double) -> None:
        loop = asyncio.get_running_loop()
        self._room = 0  # the events that may be skimmed from here on
        self._pattern: Pattern | None = None
        self._skimmed: list[Chunk] = []  # until catch_up has added them to the reply
        self._last_packet, self._last_start = b"", 0  # of the last skimmed event
        self._last_output, self._size = last_output, 0
        self._request, self._reply = request, reply
        self._http = HttpResponseParser(
            cast(Any, _NeverPaused()), loop, 1 << 16, payload_exception=ClientPayloadError, read_until_eof=True
        )
        self._content: StreamReader | None = None
        self._refusal, self._complaint = "", bytearray()  # of a response that is no stream
        self._events = sse.Parser()
        self._highest_count = self._shapes_tried = 0
        self.head: RawResponseMessage | None = None
        self.finished: asyncio.Future[None] = loop.create_future()

    def begin(self, at: float) -> None:
        self._reply.sent = at

    def receive(self, packet: bytes, at: float) -> None:
        start, size = 0, len(packet)
        while True:
            if self._room and (pattern := self._pattern) and (found := pattern.match(packet, start)):
                digits, count = found["size"], found["count"]
                if found.end() == (end := start + len(digits) + (length := int(digits, 16)) + 4):
                    fields = at, text_in(found["text"]), count and int(count), pattern.is_reasoning, pattern.content
                    self._skimmed.append(tuple.__new__(Chunk, fields))  # without Chunk's Python code
                    self._last_packet, self._last_start, start = packet, start, end
                    self._last_output.value = at
                    self._size += length
                    self._room -= 1
                    if end == size:
                        return
                    continue
            if (start := self._parse(packet, start, at)) == size:
                return

    def fail(self, error: Exception) -> None:
        self._room = 0
        if not self.finished.done():
            self.finished.set_exception(error)

    def catch_up(self) -> None:
        """Adds the skimmed events to the reply, and reads the last in full for what it says of the whole reply."""
        if self._skimmed and (pattern := self._pattern):
            reply, last = self._reply, pattern.match(self._last_packet, self._last_start)
            assert last is not None
            alone = Reply(0, 0, usage=reply.usage, drafting=reply.drafting, fingerprint=reply.fingerprint)
            alone.take(sse.Event("message", last["data"].decode(errors="replace")), 0, self._request.read)
            reply.usage, reply.drafting, reply.fingerprint = alone.usage, alone.drafting, alone.fingerprint
            reply.add_alike(self._skimmed)
            self._highest_count = reply.chunks[-1].running_count or 0
            self._skimmed, self._shapes_tried = [], 0

    def _parse(self, packet: bytes, start: int, at: float) -> int:
        """Reads on to the end of an event, after which skimming may resume. Gives where it stopped."""
        self._room = 0
        if self.finished.done():
            return len(packet)
        end = found.end() if (found := _END_OF_EVENT_AND_CHUNK.search(packet, start)) else len(packet)
        try:
            self.catch_up()
            body = self._read_http(piece := packet[start:end], at)
        except HttpProcessingError as error:
            self.fail(ClientPayloadError(error.message))
        except Exception as error:  # for the task that waits
            self.fail(error)
        else:
            if self._reply.done:  # the server need not end its response
                self._reply.close(at)
                self.finished.set_result(None)
            # If that was one whole HTTP chunk, aiohttp is between two, and will not miss whole ones that are skimmed.
            elif self._pattern and self._events.is_between_events and _is_chunk_of(piece, body):
                self._room = max(0, self._request.most_chunks - len(self._reply.chunks))
        return end

    def _read_http(self, piece: bytes, at: float) -> bytes:
        """Gives the part of the body that the piece holds. An empty piece is the end of the connection."""
        if piece:
            for head, content in self._http.feed_data(piece)[0]:
                if head.code >= 200 and self._content is None:
                    self._read_head(head, content)
        elif self._content is None:
            raise ConnectionError("the server hung up without a response")
        else:
            self._http.feed_eof()
        if self._content is None:
            return b""
        body, has_ended = self._content.read_nowait(), self._content.is_eof()
        if self._refusal:
            self._complaint += body
            if has_ended or len(self._complaint) >= MAX_BODY_BYTES:
                self._reply.fail(self._refusal, at, complaint_in(self._complaint.decode(errors="replace")))
            return b""
        if body:
            self._read_events(self._events.feed(body), len(body), at)
        if has_ended and not self._reply.done:
            self._read_events(self._events.close(), 0, at)
            self._reply.close(at)
            self._reply.done = True
        return body

    def _read_head(self, head: RawResponseMessage, content: StreamReader) -> None:
        self.head, self._content, self._reply.status = head, content, head.code
        if head.code != 200:
            self._refusal, self._reply.retry_after = f"HTTP {head.code}", retry_after(head.headers)
        elif head.headers.get("Content-Type", "").partition(";")[0].strip().lower() == "application/json":
            self._refusal = "the reply was not streamed"

    def _read_events(self, events: list[sse.Event], size: int, at: float) -> None:
        reply = self._reply
        for event in events:
            known = len(reply.chunks)
            reply.take(event, at, self._request.read)
            for chunk in reply.chunks[known:]:
                if chunk.text or (chunk.running_count or 0) > self._highest_count:  # else it may be a keep-alive
                    self._last_output.value, self._highest_count = at, chunk.running_count or 0
                if chunk.text and not reply.finish_reason and self._shapes_tried < SHAPES_TRIED:
                    self._pattern = pattern_for(event.data, self._request.read)
                    self._shapes_tried += 1
        self._size += size
        if self._request.is_overrun(reply, self._size):
            reply.fail(OVERRUN, at)


def _is_chunk_of(piece: bytes, body: bytes) -> bool:
    return piece.lower() == b"%x\r\n%s\r\n" % (len(body), body.lower())


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. Retry-After is seconds or a date, and OpenAI's and Azure's own header is milliseconds."""
    for name, unit in (("retry-after-ms", 0.001), ("Retry-After", 1)):
        with suppress(ValueError):
            return max(0.0, unit * float(headers.get(name, "")))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(headers.get("Retry-After", "")).timestamp() - time.time())
    return None
