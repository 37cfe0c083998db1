"""One streamed reply, as its events add to it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

from bench.engines.servers.accounting import Chunk, Tokens, Usage, account
from bench.engines.servers.sse import Event

EMPTY = "the reply held no text"
OVERRUN = "the server went on past the limit on tokens"
_FAILED_ENDINGS = ("error", "abort", "content_filter", "cancelled", "timeout", "insufficient_system_resource")


@dataclass
class ToolCall:
    id: str = ""
    name: str = ""
    arguments: str = ""  # JSON, if the model got it right


@dataclass
class Reply:
    """Times are the client's clock, in seconds."""

    due: float  # when the request should have been sent
    sent: float  # when it was written
    ended: float = 0.0  # at its last output or its reason to finish, or when it failed
    chunks: list[Chunk] = field(default_factory=list)
    answer_chunks: int = 0  # with text that was not reasoning
    answer_length: int = 0  # of that text, in characters
    tool_calls: dict[int, ToolCall] = field(default_factory=dict)  # by the server's index, joined from their pieces
    usage: Usage = field(default_factory=Usage)
    drafting: dict[str, int] = field(default_factory=dict)  # if the server reports that with the reply
    fingerprint: str | None = None
    has_begun: bool = False
    finish_reason: str | None = None
    done: bool = False  # nothing more will come
    status: int | None = None
    retry_after: float | None = None  # the seconds that a refusal asked us to wait
    error: str | None = None  # in our words
    complaint: str = ""  # in the server's, which may quote the prompt

    @cached_property
    def tokens(self) -> Tokens:
        """Once the reply has ended."""
        return account(self.chunks, self.usage, self.ended, reached_limit=self.reached_limit)

    @property
    def text(self) -> str:
        return "".join(chunk.text for chunk in self.chunks)

    @property
    def content(self) -> str:
        """The text that a user would get: without reasoning and tool calls."""
        return "".join(chunk.text if chunk.content is None else chunk.content for chunk in self.chunks)

    @property
    def reached_limit(self) -> bool:
        return self.finish_reason in ("length", "limit")

    @property
    def ttft_ms(self) -> float:
        """This and the other latencies are for a reply that has succeeded."""
        return 1000 * (self.tokens.chunks[0].at - self.sent)

    @property
    def tpot_ms(self) -> float | None:
        return None if self.tokens.seconds_each is None else 1000 * self.tokens.seconds_each

    @property
    def e2e_ms(self) -> float:
        return 1000 * (self.ended - self.sent)

    def add(self, chunk: Chunk) -> None:
        self.chunks.append(chunk)
        self.ended = chunk.at
        if chunk.text and not chunk.is_reasoning:
            self.answer_chunks += 1
            self.answer_length += len(chunk.text)

    def add_alike(self, chunks: list[Chunk]) -> None:
        """As `add` for each. All have text, and all or none are reasoning."""
        self.chunks += chunks
        self.ended = chunks[-1].at
        if not chunks[-1].is_reasoning:
            self.answer_chunks += len(chunks)
            self.answer_length += sum(map(len, map(attrgetter("text"), chunks)))

    def finish(self, reason: object, at: float) -> None:
        if self.finish_reason is None:
            self.finish_reason, self.ended = str(reason), at
        if error := failed_ending(reason):
            self.fail(error, at)

    def fail(self, error: str, at: float, complaint: str = "") -> None:
        if self.error is None:
            self.error, self.complaint, self.ended, self.done = error, complaint, at, True

    def take(self, event: Event, at: float, read: "ReadChunk") -> None:
        if self.done or not event.data.strip():
            return
        if event.data.strip() == "[DONE]":
            self.done = True
        elif event.name == "error":
            self.fail("the stream reported an error", at, complaint_in(event.data))
        else:
            try:
                chunk = json.loads(event.data)
                if chunk.get("error") or chunk.get("object") == "error":
                    self.fail("the stream reported an error", at, complaint_in(event.data))
                else:
                    read(self, chunk, at)
            except (ValueError, TypeError, AttributeError, LookupError, RecursionError):
                if event.name == "message":  # one with a name of its own, such as ping, may hold anything
                    self.fail("the stream held an event that is no chunk", at, event.data)

    def close(self, at: float) -> None:
        """When the response has ended."""
        if not self.done and self.finish_reason is None:
            self.fail("the stream stopped before its end", at)
        elif not any(chunk.text for chunk in self.chunks) and not self.tokens.chunks:
            self.fail(EMPTY, at)


ReadChunk = Callable[[Reply, dict[str, Any], float], None]


def failed_ending(reason: object) -> str | None:
    """What went wrong, if this reason to finish means that the reply is not the model's whole answer."""
    found = next((each for each in _FAILED_ENDINGS if str(reason).lower().startswith(each)), None)
    return found and f"the reply ended with the reason {found}"


def complaint_in(body: str) -> str:
    """The message of an error's body, in whichever field the server has put it."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return body
    while isinstance(found, dict) and (inner := found.get("error") or found.get("message") or found.get("detail")):
        found = inner
    return found if isinstance(found, str) else body


def count_in(value: object) -> int | None:
    """A server's count, if it is a plausible one."""
    return value if type(value) is int and 0 <= value < 2**31 else None
