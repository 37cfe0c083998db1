"""Sends a run's requests to its backend, and keeps count of them."""

import asyncio
import json
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any

from bench.engines.servers.accounting import Chunk
from bench.engines.servers.backends import Backend
from bench.engines.servers.backends.openai_format import fingerprint_in
from bench.engines.servers.connection import Connection, Request, clock
from bench.engines.servers.generation import Completion, Generation, Options, Output, Prompt, Refusal, Refused
from bench.engines.servers.reply import EMPTY, Reply, complaint_in
from bench.spec.errors import RunError
from bench.spec.prompt_text import server_words
from bench.spec.transcripts import Transcript

STREAM_TRIES = 4  # of a stream that is not measured, on a server that fails now and then
BUSY_TRIES = 8
FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 0.5, 15.0  # for a busy server that does not say how long
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError)


@dataclass
class Tally:
    """What we have had the server do."""

    requests: int = 0  # that were streamed
    output_tokens: int = 0  # the most that it can have generated for those
    prompt_tokens: int = 0
    is_exact: bool = True  # else those are upper bounds, behind which others' work can hide
    waits: int = 0  # for a busy server


@dataclass
class Endpoint:
    """A timed request is sent once, and its failure is part of its reply.

    An untimed one waits while the server is busy, does without a field that the server refuses, and else raises.
    """

    backend: Backend
    options: Options
    keep_text: bool = True  # without it the server's words are never shown, since they may quote a prompt
    tally: Tally = field(default_factory=Tally)
    fingerprint: str | None = None
    stream: Callable[[Request, float | None], Awaitable[Reply]] | None = None  # in place of the connection's own

    @property
    def connection(self) -> Connection:
        return self.backend.site.connection

    def at_temperature(self, temperature: float) -> "Endpoint":
        return replace(self, options=replace(self.options, temperature=temperature))

    async def prompt_for(self, text: str) -> Prompt:
        return await self.backend.prompt_for(text, self.options)

    async def request(self, prompt: Prompt, limit: int, fields: dict[str, Any] | None = None) -> Request:
        """For `send`. `fields` are this request's own, such as its tools."""
        generation = Generation(prompt, limit, stream=True, fields=fields or {})
        return self._encoded(*await self.backend.request(generation, self.options), limit)

    async def send(self, request: Request, due: float | None = None) -> Reply:
        """Timed."""
        reply, tally = await (self.stream or self.connection.stream)(request, due), self.tally
        if request.is_structured and reply.error == EMPTY and reply.reached_limit:
            # A server's parser holds back a call or JSON that is not whole. So the reply was cut off, and did not fail.
            reply = replace(
                reply, error=None, chunks=[Chunk(reply.ended, "", reply.usage.output or request.output_tokens)]
            )
        counted = reply.usage.all_output if reply.error in (None, EMPTY) else None
        tally.requests += 1
        if reply.status is not None and 400 <= reply.status < 500:  # it did no work
            return reply
        tally.output_tokens += counted or request.output_tokens
        tally.prompt_tokens += reply.usage.prompt or len(request.body)  # a token takes at least a byte
        tally.is_exact &= counted is not None
        return reply

    async def probe(self, prompt: Prompt, *, stream: bool) -> int | None:
        """Asks for as few tokens as the server allows. Gives its count of the prompt's tokens, if that is streamed."""
        found = await self._untimed(Generation(prompt, 1, stream), is_probe=True)
        return found.usage.prompt if isinstance(found, Reply) else None

    async def ask(self, generation: Generation) -> dict[str, Any]:
        """A whole reply, untimed."""
        found = await self._untimed(generation)
        assert isinstance(found, dict)
        return found

    async def complete(self, prompt: Prompt, limit: int, seed: int) -> Completion:
        try:
            return self.backend.read_completion(await self.ask(Generation(prompt, limit, fields={"seed": seed})))
        except Refused as refused:
            if (written := self.backend.unsendable_output(refused.refusal)) is None:
                raise
            return Completion(written, True, None)  # the model's doing, and no failure
        except _MALFORMED:
            raise self._no_completion() from None

    async def transcribe(self, text: str, prompt: Prompt, limit: int, **fields: object) -> Transcript:
        """With each token's top candidates. `prompt` is what `prompt_for(text)` gave, perhaps with more tokens."""
        reply = await self.ask(Generation(prompt, limit, logprobs=True, fields=fields))
        try:
            return self.backend.read_transcript(text, reply)
        except _MALFORMED:
            raise self._no_completion() from None

    async def output(self, prompt: Prompt, limit: int) -> Output:
        """With as much of its tokens and their candidates as the server gives."""
        reply = await self.ask(Generation(prompt, limit, logprobs=True, fields=dict(self.backend.id_fields)))
        try:
            return self.backend.read_output(reply)
        except _MALFORMED:
            raise self._no_completion() from None

    def reasons(self, refusals: Collection[Refusal]) -> str:
        """The commonest ones, each with an example of the server's words."""
        examples = {each.error: each.complaint for each in refusals if each.complaint and self.keep_text}
        told = []
        for error, count in Counter(each.error for each in refusals).most_common(3):
            example = server_words(self.connection.quote(examples[error])) if error in examples else ""
            told.append(f"{error}{example}, {count} times" if count > 1 else f"{error}{example}")
        return "; ".join(told)

    def advice(self, refusals: Collection[Refusal]) -> str:
        return next(filter(None, (self.backend.advice(self.options, each) for each in refusals)), "")

    def explain(self, refusals: Collection[Refusal]) -> str:
        return f"{self.reasons(refusals)}. {self.advice(refusals)}".strip()

    async def _untimed(self, generation: Generation, *, is_probe: bool = False) -> Reply | dict[str, Any]:
        deadline, waits = clock() + self.connection.request_seconds, 0
        failures: list[Refusal] = []
        while True:
            options = self.options
            if is_probe:
                generation = replace(generation, limit=options.fewest_tokens)
            body, found = await self._attempt(generation, options)
            if not isinstance(found, Refusal):
                return found
            if found.status in (401, 403):
                raise Refused(str(self.connection.refusal(found.status)), found)
            if is_probe and self.backend.unsendable_output(found) is not None:
                return {}
            adapted = self.backend.adapt(options, found, body) or options
            if adapted != options and (is_probe or _may_change(options, adapted)):
                self.options = adapted
                continue
            backoff = min(LONGEST_WAIT_SECONDS, FIRST_WAIT_SECONDS * 2**waits)
            seconds = backoff if found.retry_after is None else found.retry_after
            is_busy = self.backend.is_busy(found)
            if is_busy and waits < BUSY_TRIES and clock() + seconds < deadline:
                waits, self.tally.waits = waits + 1, self.tally.waits + 1
                await asyncio.sleep(seconds)
                continue
            failures.append(found)
            may_pass = generation.stream and not is_busy and (found.status or 500) in (200, 500, 502, 504)
            if not may_pass or len(failures) == STREAM_TRIES or "timeout_s" in found.error:
                name = self.connection.server.name
                raise Refused(f"A request to {name} failed: {self.explain(failures)}", found)

    async def _attempt(
        self, generation: Generation, options: Options
    ) -> tuple[dict[str, Any], Reply | dict[str, Any] | Refusal]:
        """The body that was sent, and what came of it."""
        try:
            path, body = await self.backend.request(generation, options)
        except Refused as refused:  # by a server that is asked to apply its template first
            return {}, refused.refusal
        if generation.stream:
            return body, await self._streamed(path, body, generation.limit)
        return body, await self._whole(path, body)

    async def _streamed(self, path: str, body: dict[str, Any], limit: int) -> Reply | Refusal:
        reply = await self.send(self._encoded(path, body, limit))
        if reply.error in (None, EMPTY):  # one token need not make any text
            self.fingerprint = self.fingerprint or reply.fingerprint
            return reply
        return refusal_of(reply)

    async def _whole(self, path: str, body: dict[str, Any]) -> dict[str, Any] | Refusal:
        response = await self.connection.ask(path, body, patient=True)
        if response.status != 200:
            return Refusal(
                response.status, f"HTTP {response.status}", complaint_in(response.text), response.retry_after
            )
        reply = response.fields
        try:
            error = self.backend.read_failure(reply)
        except _MALFORMED:
            raise self._no_completion() from None
        self.fingerprint = self.fingerprint or fingerprint_in(reply)
        return Refusal(200, error) if error else reply

    def _encoded(self, path: str, body: dict[str, Any], limit: int) -> Request:
        return Request(path, json.dumps(body).encode(), self.backend.read_chunk, limit)

    def _no_completion(self) -> RunError:
        return RunError(f"{self.connection.server.name} sent a reply that is no completion. Check url, and its log.")


def refusal_of(reply: Reply) -> Refusal:
    return Refusal(reply.status, reply.error or "", reply.complaint, reply.retry_after)


def _may_change(before: Options, after: Options) -> bool:
    """The probe settled what the run measures. It had no logprobs, ids or seed, so those may still be dropped."""
    dropped = after.left_out - before.left_out
    return dropped <= {"logprobs", "return_token_ids", "seed"} and replace(after, left_out=before.left_out) == before
