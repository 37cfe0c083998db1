"""Prompts that no server has seen, so that its prefix cache cannot answer them.

They are drawn from the system's randomness, and never from the seed: the next run must not repeat them either.
"""

import random
import secrets
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from bench.engines.servers.backends import Backend
from bench.engines.servers.endpoint import Endpoint
from bench.engines.servers.generation import Prompt
from bench.spec.errors import RunError
from bench.spec.events import Correction
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.traffic.sampling import lengths
from bench.suites.throughput.served.traffic.sessions import Session, Turn
from storage.records import Params

# Common enough to be one token in the usual vocabularies, with or without a space in front.
_WORDS = (
    "the of and to in is that for it with as on be at by this are from or have an they which one you had not but "
    "what all were when we there can your said if do will each about how up out them then she many some so these "
    "other into has more her two like see time no make than first been its who now people my made over did down only "
    "way find use may water long little very after words called just where most know get through back much before go "
    "good new write our used me man too any day same right look think also around come work three word must part even "
    "place well such here take why help put away again off old number great tell men say small every found still"
)
WORDS = _WORDS.split()
FRESH = 6  # the fewest random words of a prompt: over 10^12 choices
# Where the server cannot be told to ignore the end token, a chat model has to be talked into a long reply.
INSTRUCTION = ". Write a very long story."
_PROBE_WORDS = (8, 72)
PROBE_TRIES = 3  # a reply that is cut inside a character may come without a count


def words(count: int) -> list[str]:
    return random.Random(secrets.randbits(128)).choices(WORDS, k=count)


@dataclass(frozen=True)
class TokenIds:
    """Exact with any tokenizer."""

    pool: list[int]
    start: list[int]  # the begin token, if the model has one, and the shared prefix
    frame_tokens: int

    @property
    def least(self) -> int:
        return len(self.start) + FRESH

    def with_prefix(self, tokens: int) -> "TokenIds":
        return replace(self, start=self.start[: self.frame_tokens] + self._fresh(tokens))

    def make(self, length: int) -> Prompt:
        return self.start + self._fresh(length - len(self.start))

    def _fresh(self, count: int) -> list[int]:
        return random.Random(secrets.randbits(128)).choices(self.pool, k=count)


@dataclass(frozen=True)
class Text:
    """Exact where each of our words is one token. `frame_tokens` are the template's and the instruction's."""

    ending: str
    frame_tokens: int = 0
    tokens_per_word: float = 1.0
    prefix: list[str] = field(default_factory=list)

    @property
    def least(self) -> int:
        return self.frame_tokens + round((len(self.prefix) + FRESH) * self.tokens_per_word)

    def with_prefix(self, tokens: int) -> "Text":
        return replace(self, prefix=words(round(tokens / self.tokens_per_word)))

    def make(self, length: int) -> Prompt:
        count = round((length - self.frame_tokens) / self.tokens_per_word) - len(self.prefix)
        return " ".join(self.prefix + words(count)) + self.ending


Source = TokenIds | Text


class Synthetic:
    """The traffic of a run without a file: single turns. Each load has a shared prefix of its own, if any."""

    mean_turns = 1.0

    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._settings = source.with_prefix(settings.shared_prefix_tokens), settings
        self.frame_tokens = source.frame_tokens
        if (length := min(settings.prompt_tokens)) < self._source.least:
            raise RunError(
                f"prompt_tokens is {length}, but the template, any shared prefix and a fresh start take "
                f"{self._source.least} tokens on this server. Raise prompt_tokens, or set api=completions."
            )

    def size(self, point: Params) -> int:
        return self._settings.requests_at(point)

    def sessions(self, point: Params, count: int) -> Iterator[Session]:
        settings, rng = self._settings, random.Random(self._settings.seed)
        source = self._source = self._source.with_prefix(settings.shared_prefix_tokens)
        shape, mean = settings.length_distribution, int(point["prompt_tokens"])
        prompts = lengths(mean, settings.prompt_tokens_stdev, shape, count, source.least, rng)
        outputs = lengths(settings.usual_tokens, settings.output_tokens_stdev, shape, count, 1, rng)
        rng.shuffle(outputs)  # so that a long prompt says nothing of its reply
        return (Session((Turn(source.make(read), made),)) for read, made in zip(prompts, outputs, strict=True))

    def warm_up(self, point: Params) -> Iterator[Turn]:
        while True:
            yield Turn(self._source.make(int(point["prompt_tokens"])), self._settings.usual_tokens)

    def corrections(self) -> list[Correction]:
        return []


async def source_for(endpoint: Endpoint) -> Source:
    if endpoint.backend.takes_token_ids and not endpoint.options.chat:
        return await _token_ids(endpoint.backend)
    return await calibrated(endpoint, INSTRUCTION if endpoint.options.chat else "")


async def _token_ids(backend: Backend) -> TokenIds:
    pool = sorted(set(await backend.tokenize(" " + " ".join(WORDS))))
    begin = (await backend.tokenize("", add_special=True))[:1]
    return TokenIds(pool, begin, len(begin))


async def _count(endpoint: Endpoint, length: int, ending: str) -> int | None:
    """The server's count of the tokens of that many fresh words and the ending."""
    for _ in range(PROBE_TRIES):
        if count := await endpoint.probe(" ".join(words(length)) + ending, stream=True):
            return count
    return None


async def calibrated(endpoint: Endpoint, ending: str) -> Text:
    """The counts of two prompts give the tokens of the frame and of a word."""
    (few, many), frame, per_word = _PROBE_WORDS, 0, 1.0
    short, long = [await _count(endpoint, length, ending) for length in _PROBE_WORDS]
    if short and long and long > short:
        per_word = (long - short) / (many - few)
        frame = max(0, round(short - few * per_word))
    return Text(ending, frame, per_word)
