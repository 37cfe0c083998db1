"""The strategy of a bisection: it measures the two ends to see what is worse, and then searches between them."""

from collections import Counter
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from itertools import pairwise
from typing import Any

from bench.analysis.step_search import StepSearch
from bench.experiments.bisect import symptoms
from bench.experiments.bisect.evidence import Evidence, Turn
from bench.experiments.bisect.searches import (
    Answer,
    OutcomeSearch,
    Pairs,
    Probe,
    Search,
    TimingSearch,
)
from bench.experiments.bisect.symptoms import Shown, Symptom
from bench.experiments.compare import rows
from bench.experiments.strategy import Finished, Measure, Measured, WrongSetup
from bench.runner.locks import Waiting
from bench.scheduling.request import RunRequest
from bench.spec.display import count
from bench.spec.prompt_text import without_server_words
from storage.records import Commit, Experiment, Run, Status

TRIES = 3  # failures in a row of a revision that has worked before, or whose runs get lost, until it counts as broken
GIVE_UP_AFTER = 12  # revisions in a row that do not build or run
WORTH_SEARCHING = 0.9  # the chance that the ends differ
NOTHING_THERE = 0.02
MOST_END_PAIRS = 30


@dataclass(frozen=True)
class Plan:
    revisions: list[dict[str, str]]  # the fields of each Commit, from the good one to the bad one
    max_runs: int
    metric: str | None = None
    # These are known of an alert.
    at: str | None = None
    is_check: bool | None = None
    claimed: float | None = None  # the logarithm of the step's size
    follows: str | None = None  # the run whose worker and hardware to keep
    differences: dict[str, list[Any]] | None = None


class Bisect:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._plan = experiment, Plan(**experiment.plan)
        self._commits = [Commit(**each) for each in self._plan.revisions]
        self._indices = {commit.hash: index for index, commit in enumerate(self._commits)}
        self._last = len(self._commits) - 1
        self._runs: list[Turn] = []
        self._good: Measured | None = None  # the first run of the good end
        self._failures: Counter[int] = Counter()  # in a row, by revision
        self._skipped: list[int] = []
        # While the ends are measured: for each timing that may be the worse one, whether they differ in it.
        self._suspects: list[tuple[Symptom, StepSearch]] | None = None
        self._ends = Pairs((0, self._last), experiment.experiment_id)
        self._symptom: Symptom | None = None
        self._search: Search | None = None
        self._step: Probe | Answer | Finished = Probe(0, "measuring the ends")

    def ask(self, moment: datetime) -> Measure | Waiting | Finished:
        if isinstance(step := self._step, Finished):
            return step
        if isinstance(step, Answer):
            return self._conclude(step)
        if len(self._runs) >= self._plan.max_runs:
            return self._conclude(self._best_answer(), "The runs ran out before the end. Raise --max-runs.")
        found, commit = self._evidence().finding(self._best_answer()), self._commits[step.index]
        left = len(found.candidates) or self._last
        message = (
            f"Run {len(self._runs) + 1} of at most {self._plan.max_runs}, {count(left, 'revision')} left: "
            f"{step.purpose}, at {commit.short}"
        )
        request = replace(RunRequest(**self._experiment.variants[0]), commit=commit.hash)
        follows = self._runs[-1].run.run_id if self._runs else self._plan.follows
        return Measure(request, message, follows=follows, prepare=False, finding=asdict(found))

    def tell(self, measured: Measured) -> None:
        """The next step is worked out here, so that telling the stored runs again leads to the same state."""
        run = measured.run
        index, is_good = self._indices[str(run.commit)], run.status == "succeeded"
        self._good = self._good or (measured if is_good else None)
        shown = Shown.of(measured, self._good) if is_good and self._good else None
        if shown and self._symptom and self._symptom.value(shown) is None:
            shown = None
        self._runs.append(Turn(index, run, shown))
        if run.status == "cancelled":
            self._step = self.give_up("cancelled", "One of its runs was cancelled.")
        elif not shown:
            self._after_failure(index, run)
        else:
            self._failures[index] = 0
            if self._suspects is None and index:
                self._list_suspects(measured, shown)
            elif self._search and self._symptom:
                self._search.add(len(self._runs) - 1, index, self._symptom.badness(shown) or 0.0)
            elif self._suspects:
                self._add_to_ends(len(self._runs) - 1)
            self._step = self._next_step()

    def deadline(self) -> datetime | None:
        return None

    def give_up(self, status: Status, reason: str) -> Finished:
        return Finished(
            None, asdict(replace(self._evidence().finding(self._best_answer()), error=reason)), status, reason
        )

    @property
    def _usable(self) -> list[int]:
        return [index for index in range(self._last + 1) if index not in self._skipped]

    def _after_failure(self, index: int, run: Run) -> None:
        self._failures[index] += 1
        has_worked, is_end = any(each.index == index and each.shown for each in self._runs), index in (0, self._last)
        if (has_worked or run.status == "lost") and self._failures[index] < TRIES:
            return
        error = without_server_words(run.error) if run.error else "It has no value for the metric."
        if is_end:
            end = "bad" if index else "good"
            self._step = self.give_up("failed", f"A run of the {end} revision failed: {error}")
            return
        self._skipped += [] if has_worked else [index]
        if not has_worked and any(each.shown for each in self._runs[-GIVE_UP_AFTER:]):
            self._step = self._next_step()
        elif not has_worked and (answer := self._best_answer()).span:
            self._step = self._conclude(
                answer, f"It stopped after {GIVE_UP_AFTER} failures in a row. The last: {error}"
            )
        else:
            self._step = self.give_up("failed", f"Its runs keep failing. The last one: {error}")

    def _list_suspects(self, bad: Measured, shown: Shown) -> None:
        """After the first run of each end. An outcome that is worse settles what to follow."""
        assert self._good
        plan, good = self._plan, Shown.of(self._good, self._good)
        found = list(
            symptoms.possible(rows.metrics_of([self._good, bad]), good, shown, plan.metric, plan.at, plan.is_check)
        )
        if not found:
            known = ", ".join(dict.fromkeys(name for name, _ in (*good.results, *good.checks)))
            raise WrongSetup(
                f"the two ends do not both measure {plan.metric or 'a judged metric'}. The good one has: {known}."
            )
        self._suspects = [(each, StepSearch(2, plan.claimed)) for each in found if each.is_timing]
        if worse := [
            each for each in found if not each.is_timing and each.contrast([(good, shown)]).verdict == "worse"
        ]:
            self._follow(worse[0], OutcomeSearch())
            return
        self._symptom = None if self._suspects else found[0]
        for number, each in enumerate(self._runs):
            if each.shown:
                self._add_to_ends(number)

    def _add_to_ends(self, number: int) -> None:
        each = self._runs[number]
        assert each.shown
        self._ends.add(number, each.index, 0.0)
        for symptom, model in self._suspects or ():
            if (badness := symptom.badness(each.shown)) is not None:
                model.add(min(each.index, 1), badness)

    def _follow(self, symptom: Symptom, search: Search) -> None:
        self._symptom, self._search = symptom, search
        for number, each in enumerate(self._runs):
            if each.shown and (badness := symptom.badness(each.shown)) is not None:
                search.add(number, each.index, badness)

    def _next_step(self) -> Probe | Answer:
        if self._search:
            step = self._search.next_step(self._usable)
            return replace(step, index=self._clear_of_broken(step.index)) if isinstance(step, Probe) else step
        if self._suspects is None:
            return Probe(self._last, "measuring the ends")
        if not self._suspects:
            return Answer(None)
        if not self._ends.is_open and (pairs := len(self._ends.runs)) >= 2:
            symptom, chance = self._likeliest()
            # The best of several metrics looks worse by chance more often than a single one does.
            if 1 - chance <= (1 - WORTH_SEARCHING) / len(self._suspects):
                self._follow(symptom, TimingSearch(self._last + 1, self._plan.claimed, self._experiment.experiment_id))
                return self._next_step()
            if chance <= NOTHING_THERE or pairs >= MOST_END_PAIRS:
                return Answer(None)
        return Probe(self._ends.next_index(), "measuring the ends")

    def _clear_of_broken(self, wanted: int) -> int:
        """Broken revisions come in stretches. So in place of one beside them, it tries the middle of the widest gap."""
        tried = sorted({each.index for each in self._runs})
        gaps = [(a, b) for a, b in pairwise(tried) if b - a > 1]
        broken_ends = {gap: sum(end in self._skipped for end in gap) for gap in gaps}
        if len(self._skipped) < 2 or not any(a < wanted < b and broken_ends[a, b] for a, b in gaps):
            return wanted
        good, bad = self._best_answer().span or (0, self._last)
        useful = [(a, b) for a, b in gaps if (a < bad and good < b) or a < wanted < b]
        return sum(max(useful, key=lambda gap: (broken_ends[gap] < 2, gap[1] - gap[0]))) // 2

    def _likeliest(self) -> tuple[Symptom, float]:
        """The timing that is most surely worse at the bad end, and the chance that it is."""
        symptom, model = min(self._suspects or (), key=lambda each: each[1].chances()[0])
        return symptom, 1 - float(model.chances()[0])

    def _best_answer(self) -> Answer:
        return self._search.best_answer(self._usable) if self._search else Answer(None)

    def _conclude(self, answer: Answer, *warnings: str) -> Finished:
        found = self._evidence().conclusion(answer, warnings)
        return Finished(found.verdict, asdict(found))

    def _evidence(self) -> Evidence:
        symptom = self._symptom or (self._likeliest()[0] if self._suspects else None)
        known = self._runs, self._skipped, symptom, self._ends.runs, self._plan.differences
        return Evidence(self._experiment, self._commits, *known)
