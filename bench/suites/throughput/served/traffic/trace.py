"""Replays a trace: its requests at its times, with made-up prompts where it gives only their lengths."""

import random
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from bench.engines.servers.endpoint import Endpoint, refusal_of
from bench.engines.servers.generation import Prompt
from bench.measure.context import Context
from bench.spec.display import count, first_few, number
from bench.spec.errors import RunError
from bench.spec.events import Correction, Resolved, conclusion
from bench.spec.job import NOTES, PLACE
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.traffic.from_file import session_of
from bench.suites.throughput.served.traffic.prefixes import Prefixes, Tags
from bench.suites.throughput.served.traffic.sending import Exchange
from bench.suites.throughput.served.traffic.sessions import Session, Turn
from bench.suites.throughput.served.traffic.synthetic import FRESH, WORDS, Source, TokenIds, source_for
from storage.records import Params

T = TypeVar("T")
Request = dict[str, Any]  # a row, as bench.importers.traces reads it

WARM_UP_PROMPT_TOKENS = 128


@dataclass(frozen=True)
class TraceTraffic:
    requests: Sequence[Request]  # that will be sent
    too_long: Sequence[Request]  # that will not, since they exceed the context
    source: Source
    settings: Settings
    context: int | None
    mean_turns: float = 1.0  # its times pace it, and no search or rate reads this

    @property
    def frame_tokens(self) -> int:
        return self.source.frame_tokens

    def size(self, point: Params) -> int:
        return len(self.requests)

    def sessions(self, point: Params, count: int) -> Iterator[Session]:
        salt = secrets.token_hex(16)  # so that no other run has the same blocks
        logged = [session_of(row, self.settings.usual_tokens) for row in self.requests[:count] if "prompt" in row]
        tagged = map(Tags(Prefixes.of(logged)).put_on, logged)
        for request in self.requests[:count]:
            turns = next(tagged).turns if logged else (self._made_up(request, salt),)
            placed = tuple(replace(turn, place=request[PLACE]) for turn in turns)
            yield Session(placed, request["at_s"] / self.settings.time_scale)

    def warm_up(self, point: Params) -> Iterator[Turn]:
        length = min(WARM_UP_PROMPT_TOKENS, self.requests[0].get("prompt_tokens", 0))
        while True:
            yield self._made_up({"prompt_tokens": length}, "")

    def corrections(self) -> list[Correction]:
        return []

    def _made_up(self, request: Request, salt: str) -> Turn:
        output_tokens = request.get("output_tokens", self.settings.usual_tokens)
        return Turn(made_up_prompt(self.source, request, salt), output_tokens, is_made_up=True)

    def report(self, bench: Context, endpoint: Endpoint, exchanges: Sequence[Exchange]) -> list[Exchange]:
        """Says what was replayed. Gives the exchanges without those that the server refused as too long.

        The warning names the first of their lines, and the conclusion's `too_long` has them all.
        """
        kept, too_long = list[Exchange](), [request[PLACE] for request in self.too_long]
        for each in exchanges:
            if each.reply.error and endpoint.backend.is_too_long(refusal_of(each.reply)):
                too_long.append(each.turn.place)
            else:
                kept.append(each)
        total = len(self.too_long) + len(self.requests)
        if not kept:
            raise _nothing_fits(total, self.context)
        if too_long:
            bench.warn(
                f"{len(too_long):,} of {count(total, 'request')} exceed {_context_words(self.context)}, and are left "
                f"out of the results: {first_few(too_long)}. The load is that much lighter than the trace's."
            )
        bench.emit(Resolved(identity={"trace_requests": str(len(kept))}))  # another part of the file is other work
        bench.facts({"too_long_requests": len(too_long)})
        seconds = self.requests[-1]["at_s"] / self.settings.time_scale
        in_file = count(bench.inputs["trace"][0][NOTES]["requests"], "request")
        text = f"Replayed {len(kept):,} of the trace's {in_file}, which arrived over {number(seconds)} s."
        bench.emit(conclusion(text, too_long=[int(place.split()[-1]) for place in too_long]))
        return kept


async def trace_traffic(settings: Settings, bench: Context, endpoint: Endpoint, context: object) -> TraceTraffic:
    """`context` is what the server says of its model's."""
    rows, limit = bench.inputs["trace"], context if isinstance(context, int) and context > 0 else None
    if failed := rows[0][NOTES]["failed"]:
        bench.warn(f"The trace has a length of 0, which stands for a request that failed, in {failed}. None is sent.")
    source = await source_for(endpoint)
    fitting, too_long = list[Request](), list[Request]()
    _warn_if_cut(settings, bench, len(rows), rows[0][NOTES])
    for row in rows:
        exceeds = limit and row.get("prompt_tokens", 0) + row.get("output_tokens", 0) > limit
        (too_long if exceeds else fitting).append(row)
    if not fitting:
        raise _nothing_fits(len(too_long), limit)
    least = source.frame_tokens + FRESH
    if short := sum(row.get("prompt_tokens", least) < least for row in fitting):
        bench.warn(
            f"The template and a fresh start take {least} tokens on this server, so the shorter prompts of "
            f"{count(short, 'request')} are sent at that length."
        )
    return TraceTraffic(fitting, too_long, source, settings, limit)


def _warn_if_cut(settings: Settings, bench: Context, kept: int, notes: dict[str, Any]) -> None:
    """Unless the user asked for that part, with requests or duration_s."""
    if kept in (notes["requests"], settings.requests):
        return
    cut = f"Only the first {kept:,} of the trace's {notes['requests']:,} requests are replayed"
    if not notes["is_cut_by_time"]:
        bench.warn(f"{cut}, since one load can hold no more.")
    elif not settings.duration_s:
        bench.warn(f"{cut}, so that the run ends within timeout_s. Raise that, or time_scale.")


def made_up_prompt(source: Source, request: Request, salt: str) -> Prompt:
    """Of the request's length, with the template. Under one salt, blocks with equal ids have equal content."""
    length = request["prompt_tokens"] - source.frame_tokens
    if isinstance(source, TokenIds):
        return source.start + _drawn(source.pool, max(FRESH, length), request, salt)
    words = _drawn(WORDS, max(FRESH, round(length / source.tokens_per_word)), request, salt, source.tokens_per_word)
    return " ".join(words) + source.ending


def _drawn(pool: Sequence[T], wanted: int, request: Request, salt: str, tokens_each: float = 1.0) -> list[T]:
    drawn: list[T] = []
    for index, block in enumerate(request.get("blocks", "").split(), 1):
        end = min(wanted, round(index * request["block_tokens"] / tokens_each))
        drawn += random.Random(f"{salt} {block}").choices(pool, k=end - len(drawn))
    return drawn + random.Random(secrets.randbits(128)).choices(pool, k=wanted - len(drawn))


def _context_words(context: int | None) -> str:
    return "the model's context" + (f" of {context:,} tokens" if context else "")


def _nothing_fits(requests: int, context: int | None) -> RunError:
    return RunError(
        f"Every request of the trace ({requests:,}) exceeds {_context_words(context)}. Give the server a longer "
        "context, or use a trace with shorter requests."
    )
