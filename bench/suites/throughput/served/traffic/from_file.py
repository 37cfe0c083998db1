"""The traffic of a user's file: an even sample of its rows, behind the tags of the load."""

import json
import math
import random
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, cycle, zip_longest
from statistics import fmean
from typing import Any

from bench.engines.servers.generation import Prompt
from bench.spec.common import MAX_REQUESTS
from bench.spec.events import Correction
from bench.spec.settings import AUTO
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.traffic.prefixes import Prefixes, Tags, instructions_of
from bench.suites.throughput.served.traffic.sampling import evenly, lengths
from bench.suites.throughput.served.traffic.sessions import Session, Turn
from bench.suites.throughput.served.traffic.synthetic import words
from storage.records import Params

SPAN_IN_PAUSES = 5  # sessions arrive for this many times as long as one of them spends thinking
WARM_UP_ROWS = 64
NO_LENGTH = 0  # of a turn whose row gives none


def session_of(row: dict[str, Any], output_tokens: int, *, as_recorded: bool = False) -> Session:
    """`row` is one that `bench.importers.requests` has read. `output_tokens` is for a turn without a length.

    With `as_recorded`, a turn takes the length of its recorded reply, if it has one.
    """
    first = row["prompt"]
    prompts: list[Prompt] = [tuple(first) if isinstance(first[0], dict) else first, *map(tuple, row.get("later", ()))]
    recorded = row.get("reply_tokens", ()) if as_recorded else ()
    return Session(
        tuple(
            Turn(prompt, row.get("output_tokens", length or output_tokens), row.get("fields", {}), shares_prefix=n > 0)
            for n, (prompt, length) in enumerate(zip_longest(prompts, recorded))
        )
    )


class FromFile:
    def __init__(
        self, rows: Sequence[dict[str, Any]], settings: Settings, frame_tokens: int = 0, tokens_per_word: float = 1.0
    ) -> None:
        self.frame_tokens, self._tokens_per_word, self._settings = frame_tokens, tokens_per_word, settings
        self._sessions = [session_of(row, NO_LENGTH, as_recorded=settings.output_tokens == AUTO) for row in rows]
        # Steps through this order meet each category, and each length within it, in its proportion.
        keys = [(r.get("category", ""), len(s.turns), _size(s)) for r, s in zip(rows, self._sessions, strict=True)]
        self._ordered = sorted(range(len(rows)), key=keys.__getitem__)
        self.mean_turns = fmean(len(session.turns) for session in self._sessions)
        self.prefixes = Prefixes.of(self._sessions)
        self._tags = Tags(self.prefixes)
        self.has_left_file_order = False  # whether a load has had other rows than the file's first ones

    @property
    def can_be_cached(self) -> bool:
        return self.prefixes.are_shared or self.mean_turns > 1

    def sessions(self, point: Params, count: int) -> Iterator[Session]:
        settings, common = self._settings, self._settings.shared_prefix_tokens
        common_ids = random.SystemRandom().choices(self.prefixes.token_pool, k=common)
        self._tags = Tags(self.prefixes, words(round(common / self._tokens_per_word)), common_ids)
        chosen = self._sample(count)
        first_rows = Counter(index % len(self._sessions) for index in range(len(chosen)))
        self.has_left_file_order |= Counter(chosen) != first_rows
        shape, rng = settings.length_distribution, random.Random(settings.seed)
        drawn = iter(lengths(settings.usual_tokens, settings.output_tokens_stdev, shape, count, 1, rng))
        return map(self._tags.put_on, _with_lengths((self._sessions[index] for index in chosen), drawn))

    def warm_up(self, point: Params) -> Iterator[Turn]:
        """Each standing instruction comes first, so that every load finds all of them cached, as in production."""
        sample = [self._sessions[index] for index in evenly(self._ordered, WARM_UP_ROWS, self._settings.seed)]
        standing = {instructions_of(each.turns[0]): each for each in self._sessions if self.prefixes.standing}
        first = [self._tags.put_on(standing[key], is_warm_up=True).turns[0] for key in sorted(self.prefixes.standing)]
        others = (self._tags.put_on(session, is_warm_up=True).turns[0] for session in cycle(sample))
        return chain((replace(turn, fills_cache=True) for turn in first), others)

    def size(self, point: Params) -> int:
        """The default number of requests is one of sessions. Arrivals also last well beyond a session's pauses."""
        count = self._settings.requests_at(point)
        if self._settings.requests or self._settings.duration_s:
            return count
        turns = 1 if self._settings.is_search else self.mean_turns  # a search has allowed for them
        pauses_s = self._settings.think_s * (self.mean_turns - 1)
        arriving = float(point.get("rate", 0)) * SPAN_IN_PAUSES * pauses_s
        return min(max(count, MAX_REQUESTS), math.ceil(max(count * turns, arriving)))

    def corrections(self) -> list[Correction]:
        reason = "a file is now sampled evenly, and the prefixes that its prompts share stay shared"
        return [Correction("file_traffic", reason if self.has_left_file_order or self.can_be_cached else "")]

    def _sample(self, count: int) -> list[int]:
        """Rows that have at least `count` turns."""
        rows = math.ceil(count / self.mean_turns)
        while True:
            chosen = evenly(self._ordered, rows, self._settings.seed)
            if (missing := count - sum(len(self._sessions[index].turns) for index in chosen)) <= 0:
                return chosen
            rows += math.ceil(missing / self.mean_turns)


def _with_lengths(sessions: Iterable[Session], drawn: Iterator[int]) -> Iterator[Session]:
    """There is a length for each request of the load, so the last session ends where they run out."""
    for session in sessions:
        pairs = zip(session.turns, drawn, strict=False)
        if turns := tuple(replace(turn, output_tokens=turn.output_tokens or length) for turn, length in pairs):
            yield Session(turns)


def _size(session: Session) -> int:
    """About its tokens. One that is written takes the server many times as long as one that is read."""
    prompt = session.turns[0].prompt
    read = len(prompt) if isinstance(prompt, list) else len(json.dumps(prompt, ensure_ascii=False)) // 4
    return read + 10 * sum(turn.output_tokens for turn in session.turns)
