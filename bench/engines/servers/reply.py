"""One streamed reply, and how each protocol's events add to it."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bench.engines.servers.sse import Event


@dataclass
class Reply:
    """Times are the client's clock, in seconds. Counts are the server's, and None where it gives none."""

    due: float  # when the request should have been sent
    sent: float  # when it was written
    ended: float = 0.0  # at its last token or its reason to finish, or when it failed
    chunk_times: list[float] = field(default_factory=list)  # of the chunks that held output
    answer_at: float | None = None  # of the first output that was not reasoning
    pieces: list[str] = field(default_factory=list)
    output_tokens: int | None = None
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    reasoning_tokens: int = 0  # of the output tokens
    drafted: int = 0  # as llama.cpp reports, and only if it drafted
    accepted: int = 0
    finish_reason: str | None = None
    done: bool = False  # nothing more will come
    status: int | None = None
    error: str | None = None  # in our words
    complaint: str = ""  # in the server's, which may quote the prompt

    @property
    def tokens(self) -> int:
        """Without the server's count, the chunks are the best estimate, and a lower bound."""
        return self.output_tokens or len(self.chunk_times)

    def add_output(self, text: str, at: float, *, is_answer: bool = True) -> None:
        self.chunk_times.append(at)
        self.pieces.append(text)
        self.ended = at
        if is_answer and self.answer_at is None:
            self.answer_at = at

    def finish(self, reason: object, at: float) -> None:
        if self.finish_reason is None:
            self.finish_reason, self.ended = str(reason), at
        if reason in ("error", "abort"):
            self.fail(f"the reply ended with the reason {reason}", at)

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
        elif not self.chunk_times:
            self.fail(EMPTY, at)


EMPTY = "the reply held no text"
ReadChunk = Callable[[Reply, dict[str, Any], float], None]


def read_openai(reply: Reply, chunk: dict[str, Any], at: float) -> None:
    """A chunk of chat or of completions. One without text, such as the role's, is no token."""
    for choice in (chunk.get("choices") or [])[:1]:
        delta = choice.get("delta") or {}
        answer = delta.get("content") or choice.get("text") or delta.get("refusal") or ""
        if isinstance(answer, list):  # of parts
            answer = "".join(part.get("text") or "" for part in answer)
        answer += json.dumps(delta["tool_calls"]) if delta.get("tool_calls") else ""
        reasoning = delta.get("reasoning") or delta.get("reasoning_content") or ""
        if text := reasoning + answer:
            reply.add_output(text, at, is_answer=bool(answer))
        if choice.get("finish_reason"):
            reply.finish(choice["finish_reason"], at)
    _read_drafts(reply, chunk)
    usage = chunk.get("usage") or {}
    if _count(usage.get("completion_tokens")) or _count(usage.get("prompt_tokens")):  # Ollama sends zeros at first
        reply.output_tokens = _count(usage.get("completion_tokens")) or None
        reply.prompt_tokens = _count(usage.get("prompt_tokens")) or None
        reply.cached_tokens = _count((usage.get("prompt_tokens_details") or {}).get("cached_tokens"))
        reply.reasoning_tokens = _count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens")) or 0


def read_llamacpp(reply: Reply, chunk: dict[str, Any], at: float) -> None:
    """A chunk of /completion. A special token has an id and no text."""
    if chunk.get("content") or (chunk.get("tokens") and not chunk.get("stop")):
        reply.add_output("" + chunk["content"], at)
    if chunk.get("stop"):
        reply.finish(chunk.get("stop_type"), at)
        reply.output_tokens = _count(chunk.get("tokens_predicted")) or None
        reply.prompt_tokens = _count(chunk.get("tokens_evaluated"))
        reply.cached_tokens = _count((chunk.get("timings") or {}).get("cache_n"))  # tokens_cached is another thing
        _read_drafts(reply, chunk)
        reply.done = True


def _read_drafts(reply: Reply, chunk: dict[str, Any]) -> None:
    timings = chunk.get("timings") or {}
    if drafted := _count(timings.get("draft_n")):
        reply.drafted, reply.accepted = drafted, _count(timings.get("draft_n_accepted")) or 0


def complaint_in(body: str) -> str:
    """The message of an error's body, in whichever field the server has put it."""
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return body
    while isinstance(found, dict) and (inner := found.get("error") or found.get("message") or found.get("detail")):
        found = inner
    return found if isinstance(found, str) else body


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**31 else None
