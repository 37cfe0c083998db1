"""A run's dealings with its server, apart from the timed load: finding a request that works, and keeping count."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace

from bench.engines.servers.connection import Connection, Request
from bench.engines.servers.counters import Counters, beyond_ours, read_counters
from bench.engines.servers.protocols import Endpoint
from bench.engines.servers.reply import EMPTY, Reply
from bench.measure.context import Context
from bench.spec.engines import ENGINES, Ability
from bench.spec.errors import RunError
from bench.spec.events import Caution, Resolved
from bench.suites.serving import meet
from bench.suites.throughput.load import prompts
from bench.suites.throughput.load.settings import Settings

TRIES = 4  # of a request that is not measured, on a server that fails now and then


@dataclass
class Session:
    settings: Settings
    bench: Context
    endpoint: Endpoint
    at_start: Counters
    requests: int = 0
    output_tokens: int = 0  # the most that the server can have generated for us
    prompt_tokens: int = 0
    is_exact: bool = True  # else those are upper bounds, behind which others' work can hide

    @classmethod
    async def open(cls, settings: Settings, bench: Context, connection: Connection) -> "Session":
        found, counters = await meet(settings, bench, connection)
        plain_ids = Ability.TOKEN_IDS in ENGINES[found.engine] and not settings.prompts
        chat = settings.api == "chat" or (settings.api == "auto" and not plain_ids)
        shared = bool(settings.shared_prefix_tokens)
        endpoint = Endpoint(
            connection, found, chat, settings.temperature, settings.ignore_eos, shared, settings.extra_body
        )
        return cls(settings, bench, endpoint, counters)

    async def prompt_source(self) -> prompts.Source:
        """Also settles `api` and `ignore_eos`, by what the server accepts."""
        shared = self.settings.shared_prefix_tokens
        own = [row["prompt"] for row in self.bench.inputs.get("prompts", [])]
        await self._count(prompts.FRESH, "")
        endpoint = self.endpoint
        self.bench.emit(
            Resolved(settings={"api": "chat" if endpoint.chat else "completions", "ignore_eos": endpoint.ignore_eos})
        )
        if Ability.TOKEN_IDS in ENGINES[endpoint.found.engine] and not endpoint.chat and not own:
            return await prompts.token_ids(endpoint, shared)
        return await prompts.calibrated(self._count, shared, own, chat=endpoint.chat)

    async def send(self, request: Request, due: float | None = None) -> Reply:
        reply = await self.endpoint.connection.stream(request, due)
        self.requests += 1
        counted = reply.output_tokens if reply.error in (None, EMPTY) else None
        self.output_tokens += counted or request.output_tokens
        self.is_exact &= counted is not None
        self.prompt_tokens += reply.prompt_tokens or len(request.body)  # a token takes at least a byte
        return reply

    async def report_others(self) -> None:
        before, after = self.at_start, await read_counters(self.endpoint.connection)
        output = beyond_ours(before.output_tokens, after.output_tokens, self.output_tokens, self.requests)
        prompt = beyond_ours(before.prompt_tokens, after.prompt_tokens, self.prompt_tokens, self.requests)
        others = None if output is None else output + (prompt or 0)
        self.bench.facts({"others_tokens": others if others or self.is_exact else None})
        if output or prompt:
            evidence = f"it read {prompt or 0:,} and generated {output or 0:,} tokens that were not ours"
        elif before.running:
            evidence = f"it was at work on {before.running:g} other requests when the run began"
        else:
            return
        message = (
            f"Disturbed: others used the server ({evidence}), so these timings raise no alert. Run it when it is idle."
        )
        self.bench.emit(Caution(message, disturbed=True))

    def reasons(self, failed: Collection[Reply]) -> str:
        """The commonest ones. Without keep_text the server's words are left out, since they may quote a prompt."""
        counts = Counter(reply.error for reply in failed)
        examples = {reply.error: reply.complaint for reply in failed if reply.complaint and self.settings.keep_text}
        return "; ".join(
            f"{error}" + f" ({examples.get(error)})" * (error in examples) + f", {count} times" * (count > 1)
            for error, count in counts.most_common(3)
        )

    async def _count(self, words: int, ending: str) -> int | None:
        """The server's count of the tokens of that many fresh words and the ending, from a request for one token."""
        failed: list[Reply] = []
        while len(failed) < TRIES:
            text = " ".join(prompts.words(words)) + ending
            reply = await self.send(await self.endpoint.request(text, 1))
            if reply.error in (None, EMPTY):  # one token need not make any text
                return reply.prompt_tokens
            if reply.status in (401, 403):
                raise self.endpoint.connection.refusal(reply.status)
            if not self._adapt(reply):
                failed.append(reply)
        raise RunError(f"{TRIES} first requests failed: {self.reasons(failed)}.{self.advice(failed)}")

    def advice(self, failed: Collection[Reply]) -> str:
        """Some servers fail on what a model writes after its end token."""
        suspect = self.endpoint.ignore_eos and any(reply.status in (200, 500) for reply in failed)
        return " If the server cannot go past the end token, set ignore_eos=false." * suspect

    def _adapt(self, refused: Reply) -> bool:
        """Whether the next request will differ in what this one was refused for."""
        complaint, endpoint = refused.complaint.lower(), self.endpoint
        if refused.status in (400, 422) and endpoint.ignore_eos and "ignore_eos" in complaint:
            self.endpoint = replace(endpoint, ignore_eos=False)
            self.bench.warn("The server refuses ignore_eos, so it was left out, and replies may be shorter than asked.")
        elif refused.status == 400 and "max_completion_tokens" in complaint and endpoint.limit_field == "max_tokens":
            self.endpoint = replace(endpoint, limit_field="max_completion_tokens")
        elif (
            endpoint.chat and self.settings.api == "auto" and (refused.status in (404, 405) or "template" in complaint)
        ):
            self.endpoint = replace(endpoint, chat=False)
        return self.endpoint is not endpoint
