"""What a bisection finds."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bench.spec.display import change_words, count, first_few
from storage.records import Commit

Verdict = Literal["found", "range", "not reproduced"]


@dataclass(frozen=True)
class Change:
    """From the good revision to the bad one, by runs that were made in pairs."""

    before: float
    after: float
    low: float | None  # the 95% interval of after - before
    high: float | None
    pairs: int


@dataclass(frozen=True)
class Reading:
    """What one run gave."""

    run_id: str
    place: int  # of its revision, counted from the good one
    revision: str
    value: float | None  # None if the run failed. Of a check, 1 for a pass.


@dataclass(frozen=True)
class Bisection:
    """What `bisect` finds."""

    benchmark: str
    good: str
    bad: str
    experiment_id: str
    verdict: Verdict | None = None  # None if it is still running, or was stopped
    culprit: str | None = None  # a full hash, or the name of a release
    candidates: list[str] = field(default_factory=list)  # oldest first
    commits: list[Commit] = field(default_factory=list)  # the candidates, or the first hundred of them
    parent: str | None = None  # the last good revision before the candidates
    metric: str | None = None  # or the check
    label: str = ""
    at: str = ""
    unit: str = ""
    is_check: bool = False
    change: Change | None = None
    other_steps: list[list[str]] = field(default_factory=list)  # for each, a good and a bad revision
    skipped: list[str] = field(default_factory=list)  # the revisions that did not build or run
    differences: dict[str, list[Any]] | None = None  # when it is not reproduced: what differs instead
    warnings: list[str] = field(default_factory=list)
    runs: int = 0
    builds: int = 0
    readings: list[Reading] = field(default_factory=list)
    error: str | None = None

    @property
    def subject(self) -> str:
        return f"{self.label} at {self.at}" if self.at else self.label

    def in_words(self) -> str:
        """One sentence."""
        good, bad = Commit(self.good).short, Commit(self.bad).short
        if self.verdict == "found":
            return f"The cause is {self.commits[0].in_words()}."
        if self.verdict == "not reproduced":
            return f"Not reproduced: measured in turns, {bad} is not shown to be worse than {good}."
        if not self.candidates:
            return f"No step has been found between {good} and {bad}."
        named = first_few([each.short for each in self.commits], len(self.candidates))
        if len(self.candidates) == 1:
            return f"The cause is likely {named}, but that is not confirmed."
        return f"The cause is among {count(len(self.candidates), 'revision')}: {named}."

    def change_in_words(self) -> str:
        if not (change := self.change):
            return ""
        if self.is_check:
            outcome = "passes before it, and fails with it" if self.candidates else "has not got worse"
            return f"The check {self.subject} {outcome}."
        bounds = (None, None) if change.low == change.high else (change.low, change.high)
        size = change_words(change.before, change.after - change.before, *bounds, self.unit)
        against = Commit(self.parent or self.good).short
        return f"{self.subject}: {size} against {against}, from {count(change.pairs, 'pair')} of runs."

    def notes(self) -> list[str]:
        """What else a reader must know."""
        steps = (
            f"There is another step between {Commit(good).short} and {Commit(bad).short}. Bisect that range too."
            for good, bad in self.other_steps
        )
        skipped = first_few([Commit(each).short for each in self.skipped])
        return [*steps, *([f"Did not build or run, and so skipped: {skipped}."] if skipped else []), *self.warnings]

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> "Bisection":
        return replace(
            cls(**body),
            commits=[Commit.from_json(each) for each in body["commits"]],
            change=body["change"] and Change(**body["change"]),
            readings=[Reading(**each) for each in body["readings"]],
        )
