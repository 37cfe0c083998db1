"""A reference that is a declared server."""

import asyncio
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import replace
from functools import cache

from bench.engines.servers.backends import Backend
from bench.engines.servers.connection import connect
from bench.engines.servers.discovery import UnknownModel, discover, facts_of, wait_until_healthy
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Resolved, ServerReady
from bench.spec.servers import ServedSettings
from bench.spec.transcripts import END, Step, Token
from bench.suites.fidelity.reference import Reading, Reference
from bench.suites.fidelity.settings import Scoring
from bench.suites.serving import start_turn, take_turns

_END_NAME = re.compile(r"</s>|<\S*(end|eo[stm]|return)\S*>", re.IGNORECASE)  # servers do not list their end tokens


class ServerReference(Reference):
    def __init__(self, loop: asyncio.Runner, backend: Backend) -> None:
        self._loop, self._backend, self.name = loop, backend, backend.site.connection.server.name
        self._name_of = cache(lambda id: self.decode([id]))

    def prompt(self, text: str, template_options: Mapping[str, object] | None) -> list[int]:
        if template_options is None:
            return self._loop.run(self._backend.tokenize(text, add_special=True))
        return self._loop.run(self._backend.chat_tokens(text, template_options))

    def encode(self, text: str) -> list[int]:
        return self._loop.run(self._backend.tokenize(text))

    def decode(self, tokens: Sequence[int]) -> str:
        return self._loop.run(self._backend.detokenize(tokens))

    def is_end(self, token: Token) -> bool:
        return bool(_END_NAME.fullmatch(token.text or self._name_of(token.id)))

    def read(self, prompt: Sequence[int], tokens: Sequence[int]) -> Reading:
        """A token that is not among the server's candidates gets the last one's log-probability, which is a bound."""
        *steps, last = map(self._named, self._loop.run(self._backend.score(prompt, tokens)))
        if not all(len(step.top) > 1 for step in (*steps, last)):
            raise RunError(f"The reference {self.name} gave no top log-probabilities. Does it draft, or overflow?")
        scored = []
        for step, id in zip(steps, tokens, strict=True):
            known = next((each for each in (*step.top, step.chosen) if each.id == id), None)
            scored.append(replace(step, chosen=known or Token(self.piece([id]), step.top[-1].logprob, id)))
        end = next(filter(self.is_end, last.top), Token(END, last.top[-1].logprob))
        return Reading(list(prompt), list(tokens), [*scored, replace(last, chosen=end._replace(text=END))])

    def _named(self, step: Step) -> Step:
        """llama.cpp gives no text for special tokens and for parts of characters. Only an end token is to have none."""
        top = (
            each if each.text or self.is_end(each) else each._replace(text=self._name_of(each.id)) for each in step.top
        )
        return replace(step, top=tuple(top))

    def read_again(self, readings: Sequence[Reading]) -> Iterator[tuple[Step, Step]]:
        """The middle step of each, from a call of another size."""
        for each in readings:
            middle = len(each.tokens) // 2
            yield each.steps[middle], self.read([*each.prompt, *each.tokens[:middle]], []).steps[0]


@contextmanager
def server_reference(settings: Scoring, bench: Context) -> Iterator[ServerReference]:
    assert bench.baseline is not None
    server = start_turn(bench, bench.baseline, is_baseline=True) if take_turns(bench) else bench.baseline
    seconds = settings.request_timeout_s if isinstance(settings, ServedSettings) else ServedSettings.request_timeout_s
    with asyncio.Runner() as loop:
        resources = AsyncExitStack()
        try:
            connection = loop.run(resources.enter_async_context(connect(server, seconds, seconds)))
            loop.run(wait_until_healthy(connection, bench.progress, server.start_timeout_s))
            bench.emit(ServerReady())
            try:
                backend = loop.run(discover(connection, "auto", settings.reference_model))
            except UnknownModel as error:
                raise RunError(str(error).replace("Set model", "Set reference_model")) from None
            if not backend.can_score:
                raise RunError(
                    f"{server.name} cannot score a text: a reference server must be llama.cpp or vLLM, without a "
                    "gateway in front. Or set reference to the model's hub name or folder."
                )
            bench.emit(Resolved(settings={"reference_model": backend.model}))
            bench.facts({f"reference_{name}": value for name, value in loop.run(facts_of(backend)).items()})
            yield ServerReference(loop, backend)
        finally:
            loop.run(resources.aclose())
