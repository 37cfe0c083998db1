"""The two ways to search a row of revisions: for a noisy timing, and for an outcome that one run shows.

A search works on places in the row, of which the first is good and the last is bad.
"""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median
from typing import Protocol

from bench.analysis.step_search import StepSearch, signed_rank_p

Span = tuple[int, int]  # a good revision and a bad one. The candidates are those after the first, up to the second.

SURE = 0.97  # the chance at which an answer is put to the test of fresh pairs
SURE_OF_NONE = 0.99
RANGE = 0.95  # the chance that a range must hold
LOOKS = (7, 10, 14, 20, 32)  # the numbers of pairs at which they are tested
ALPHA = 0.015  # of each look
LEAST_SHARE = 0.35  # of the step, that a culprit must explain. Two builds of equal code can differ a little too.
WHOLE_SHARE = 0.7  # a culprit that explains less is checked for a second step
SECOND_LOOKS = (7, 12)
# The runs that must agree on an outcome. With these, a check that fails at random blames a commit under 1% of the time.
BAD_RUNS, GOOD_RUNS = 3, 4


@dataclass(frozen=True)
class Probe:
    index: int
    purpose: str  # in words


@dataclass(frozen=True)
class Answer:
    span: Span | None  # None: there is no step
    is_confirmed: bool = False
    pairs: Sequence[tuple[int, int]] = ()  # the numbers of the runs that were made in pairs at its two ends
    other_steps: Sequence[Span] = ()
    is_erratic: bool = False  # one revision gave both outcomes


class Search(Protocol):
    def add(self, run: int, index: int, value: float) -> None:
        """`run` is the run's number, and higher values are worse."""

    def next_step(self, usable: Sequence[int]) -> Probe | Answer:
        """`usable` leaves out the revisions that do not build or start. Asking twice gives the same step."""

    def best_answer(self, usable: Sequence[int]) -> Answer:
        """What can be defended if no further run is made."""


@dataclass
class Pairs:
    """Runs of two revisions in turns, each pair in random order."""

    span: Span
    seed: str
    runs: list[tuple[int, int]] = field(default_factory=list)
    differences: list[float] = field(default_factory=list)
    _first: tuple[int, int, float] | None = None  # of a pair that is half done

    @property
    def is_open(self) -> bool:
        return self._first is not None

    def next_index(self) -> int:
        if self._first:
            return sum(self.span) - self._first[1]
        return random.Random(f"{self.seed} {self.span} {len(self.runs)}").choice(self.span)

    def add(self, run: int, index: int, value: float) -> None:
        if not self._first:
            self._first = run, index, value
            return
        good, bad = sorted((self._first, (run, index, value)), key=lambda each: each[1])
        self.runs.append((good[0], bad[0]))
        self.differences.append(bad[2] - good[2])
        self._first = None

    def show_a_step(self, least: float, looks: Sequence[int]) -> bool | None:
        """None while more pairs are due."""
        if self.is_open or len(self.runs) not in looks:
            return None
        if signed_rank_p(self.differences) <= ALPHA and median(self.differences) >= least:
            return True
        return False if len(self.runs) == looks[-1] else None


class TimingSearch:
    """Searches until one answer is nearly sure, and then names it only if fresh pairs of runs bear it out."""

    def __init__(self, revisions: int, claimed: float | None, seed: str) -> None:
        self._model, self._seed, self._last = StepSearch(revisions, claimed), seed, revisions - 1
        self._values: dict[int, list[float]] = defaultdict(list)
        self._pairs: dict[Span, Pairs] = {}
        self._testing: Pairs | None = None  # that the next run belongs to
        self._confirmed: Pairs | None = None

    def add(self, run: int, index: int, value: float) -> None:
        self._model.add(index, value)
        self._values[index].append(value)
        if self._testing and index == self._testing.next_index():
            self._testing.add(run, index, value)

    def next_step(self, usable: Sequence[int]) -> Probe | Answer:
        if self._testing and not {*self._testing.span} <= {*usable}:
            self._testing = None
        if self._testing and not self._confirmed:
            self._judge(self._testing, usable)
        if self._confirmed:
            return self._look_for_other_steps(self._confirmed, usable)
        if not self._testing:
            none, chances = self._chances(usable)
            if none >= SURE_OF_NONE:
                return Answer(None)
            if chances[span := max(chances, key=chances.__getitem__)] < SURE:
                built = [index for index in usable if index in self._values]
                return Probe(self._model.best_probe(usable, built), "searching")
            self._testing = self._pairs_of(span)
        return Probe(self._testing.next_index(), "confirming")

    def best_answer(self, usable: Sequence[int]) -> Answer:
        if self._confirmed:
            return Answer(self._confirmed.span, True, self._confirmed.runs)
        none, chances = self._chances(usable)
        if none > 1 - RANGE:
            return Answer(None)
        spans, (width, best), start, held = list(chances), (self._last, (0, self._last)), 0, 0.0
        for span in spans:  # the shortest stretch of them that holds enough
            held += chances[span]
            while held - chances[spans[start]] >= RANGE:
                held, start = held - chances[spans[start]], start + 1
            if held >= RANGE and span[1] - spans[start][0] < width:
                width, best = span[1] - spans[start][0], (spans[start][0], span[1])
        return Answer(best, False, self._pairs[best].runs if best in self._pairs else ())

    def _judge(self, pairs: Pairs, usable: Sequence[int]) -> None:
        if verdict := pairs.show_a_step(LEAST_SHARE * self._model.size(), LOOKS):
            self._confirmed, self._testing = pairs, None
        elif verdict is False:
            self._model.rule_out(pairs.span[0] + 1, pairs.span[1])
            self._testing = None
        elif not pairs.is_open and self._chances(usable)[1][pairs.span] < 0.5:
            self._testing = None

    def _look_for_other_steps(self, found: Pairs, usable: Sequence[int]) -> Probe | Answer:
        """Where the ends differ by clearly more than the culprit explains, measures the stretches beside it."""
        own, (good, bad), others = median(found.differences), found.span, []
        levels = {index: median(self._values[index]) for index in (0, good, bad, self._last)}
        for span in ((0, good), (bad, self._last)):
            is_suspect = levels[span[1]] - levels[span[0]] > own * (1 - WHOLE_SHARE) / WHOLE_SHARE
            if span[0] == span[1] or not (is_suspect or span in self._pairs) or not {*span} <= {*usable}:
                continue
            pairs = self._pairs_of(span)
            verdict = pairs.show_a_step(own * LEAST_SHARE / 2, SECOND_LOOKS)
            is_hopeless = len(pairs.runs) >= 2 and not pairs.is_open and fmean(pairs.differences) < own * LEAST_SHARE
            if verdict:
                others.append(span)
            elif verdict is None and not is_hopeless:
                self._testing = pairs
                return Probe(pairs.next_index(), "looking for a second step")
        return Answer(found.span, True, found.runs, others)

    def _pairs_of(self, span: Span) -> Pairs:
        return self._pairs.setdefault(span, Pairs(span, self._seed))

    def _chances(self, usable: Sequence[int]) -> tuple[float, dict[Span, float]]:
        """That there is no step, and that it is between each two neighbours."""
        places = self._model.chances()
        return float(places[0]), {(a, b): float(places[a + 1 : b + 1].sum()) for a, b in pairwise(usable)}


class OutcomeSearch:
    """Halves the range with one run a revision. A value is 1 for bad and 0 for good."""

    def __init__(self) -> None:
        self._runs: dict[int, list[int]] = defaultdict(list)
        self._outcomes: dict[int, set[bool]] = defaultdict(set)

    def add(self, run: int, index: int, value: float) -> None:
        self._runs[index].append(run)
        self._outcomes[index].add(bool(value))

    def next_step(self, usable: Sequence[int]) -> Probe | Answer:
        if not (answer := self.best_answer(usable)).span or answer.is_erratic:
            return answer
        good, bad = answer.span
        if len(self._runs[usable[-1]]) < BAD_RUNS:
            return Probe(usable[-1], "measuring the ends")
        if between := [index for index in usable if good < index < bad]:
            return Probe(min(between, key=lambda index: abs(2 * index - good - bad)), "searching")
        for index, runs in ((good, GOOD_RUNS), (bad, BAD_RUNS)):
            if len(self._runs[index]) < runs:
                return Probe(index, "confirming")
        return Answer(answer.span, True, answer.pairs)

    def best_answer(self, usable: Sequence[int]) -> Answer:
        """A revision that was ever bad is bad. If one was also good, then no single good run shows anything."""
        bad = min(index for index, outcomes in self._outcomes.items() if True in outcomes)
        if is_erratic := any(len(outcomes) > 1 for outcomes in self._outcomes.values()):
            return Answer((0, bad) if bad else None, is_erratic=is_erratic)
        good = max(index for index in self._outcomes if index < bad)
        return Answer((good, bad), False, [(self._runs[good][0], self._runs[bad][0])])
