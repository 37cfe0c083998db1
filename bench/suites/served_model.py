"""Sends a plug-in suite's requests to its run's server, through the backend of that kind of server."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bench.engines.servers.endpoint import Endpoint, refusal_of
from bench.engines.servers.generation import Options
from bench.engines.servers.reply import Reply
from bench.engines.servers.traffic import drive
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.servers import ServedSettings
from bench.suites.serving import report_others, serving


@dataclass(frozen=True)
class Answer:
    """One streamed reply, timed as the throughput suite times it. Unknown is None."""

    text: str  # without any reasoning that the server sent apart
    finish_reason: str | None
    ttft_ms: float
    tpot_ms: float | None
    e2e_ms: float
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None


class ServedModel:
    """The model on a run's server. Replies are streamed. The server's prefix cache stays on, so a prompt that is the
    same every night may be answered from it. A request that fails ends the run, since leaving it out would bias the
    results.
    """

    def __init__(self, loop: asyncio.Runner, endpoint: Endpoint) -> None:
        self._loop, self._endpoint = loop, endpoint

    def generate(self, prompt: str, max_tokens: int) -> Answer:
        """Sends the prompt as one user's turn, and waits for the whole answer."""
        return self.generate_all([prompt], max_tokens)[0]

    def generate_all(self, prompts: Sequence[str], max_tokens: int, *, concurrency: int = 1) -> list[Answer]:
        """The answers in the order of their prompts, with up to `concurrency` requests open at once."""
        endpoint, server = self._endpoint, self._endpoint.connection.server
        if isinstance(prompts, str):
            raise TypeError("generate_all takes a list of prompts. For one, use generate.")
        if not 1 <= concurrency <= server.max_concurrency:
            raise RunError(f"{server.name} allows 1 to {server.max_concurrency} requests at once; got {concurrency}.")
        replies = self._loop.run(self._send(prompts, max_tokens, concurrency))
        if failures := [refusal_of(reply) for reply in replies if reply.error]:
            raise RunError(f"A request to {server.name} failed: {endpoint.explain(failures)}")
        return [_answer(reply) for reply in replies]

    async def _send(self, prompts: Sequence[str], max_tokens: int, concurrency: int) -> list[Reply]:
        requests = [await self._endpoint.request(prompt, max_tokens) for prompt in prompts]
        driven = await drive(self._endpoint.send, requests, concurrency, max_failures=0, on_second=lambda _: None)
        return list(driven.replies.values())


@contextmanager
def served_model(
    settings: ServedSettings, bench: Context, *, temperature: float = 0.0, ignore_eos: bool = False
) -> Iterator[ServedModel]:
    """Use it as `with served_model(settings, bench) as model`. It waits for the run's server, detects its kind, and
    records its model and its facts. Without it, a run knows only the server's address.

    The run is marked as disturbed if others used the server meanwhile, or kept it waiting for this machine's CPUs.
    """
    if not isinstance(settings, ServedSettings):
        raise RunError(f"served_model needs a server. Base {type(settings).__name__} on inferwatch.ServedSettings.")
    options = Options(temperature=temperature, ignore_eos=ignore_eos, use_cache=True)
    with serving(settings, bench, options, stream=True) as (loop, opened):
        with bench.watching():
            yield ServedModel(loop, opened.endpoint)
        loop.run(report_others(bench, opened))


def _answer(reply: Reply) -> Answer:
    return Answer(
        "".join(chunk.text for chunk in reply.chunks if not chunk.is_reasoning),
        reply.finish_reason,
        reply.ttft_ms,
        reply.tpot_ms,
        reply.e2e_ms,
        reply.usage.prompt,
        reply.usage.cached,
        reply.tokens.count,
    )
