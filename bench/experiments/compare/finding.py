"""What a comparison finds."""

from dataclasses import dataclass, field, replace
from typing import Any

from bench.spec.display import change_words, count
from storage.records import Verdict


@dataclass(frozen=True)
class Row:
    metric: str
    label: str
    at: str
    unit: str
    verdict: Verdict
    baseline: float | None
    candidate: float | None
    change_low: float | None  # the interval of candidate - baseline
    change_high: float | None
    reason: str
    margin: float | None = None  # only if it was given one of its own
    counts: bool = True  # towards the overall verdict

    def note(self) -> str:
        """What to say beside the verdict."""
        own = "" if self.margin is None else f"margin {100 * self.margin:g}%"
        return "; ".join(filter(None, (self.reason, own)))

    def change(self) -> str:
        """In words, with its interval."""
        if self.baseline is None or self.candidate is None:
            return ""
        # Equal values every time do not show that they never vary.
        bounds = (None, None) if self.change_low == self.change_high else (self.change_low, self.change_high)
        return change_words(self.baseline, self.candidate - self.baseline, *bounds, self.unit)


@dataclass(frozen=True)
class Comparison:
    """What `compare` and `check` find. `passed` says whether the candidate passes as a gate."""

    benchmark: str
    baseline: str  # in words
    candidate: str
    margin: float
    verdict: Verdict = "inconclusive"
    basis: str = ""  # what the verdict rests on, in words
    pairs: int | None = None
    rows: list[Row] = field(default_factory=list)
    failed_checks: list[str] = field(default_factory=list)  # of the candidate
    differences: dict[str, list[Any]] | None = None
    warnings: list[str] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)
    error: str | None = None
    experiment_id: str | None = None  # None for stored runs
    is_stopped: bool = False  # the error is not that of a run
    not_judged: dict[str, list[str]] = field(default_factory=dict)  # metrics, under the reason
    passed: bool = False  # as a gate. It follows from the other fields.

    def __post_init__(self) -> None:
        passed = self.verdict in ("better", "same", "no worse") and not self.failed_checks and not self.error
        object.__setattr__(self, "passed", passed)

    def in_words(self) -> str:
        if self.is_stopped:
            return "stopped without a verdict"
        if self.error or self.failed_checks:
            return "a run failed" if self.error else "a check failed"
        has_own = any(row.margin not in (None, self.margin) for row in self.rows)
        margin = "the margins" if has_own else f"{100 * self.margin:g}%"
        words = {"same": f"the same within {margin}", "no worse": f"not worse by {margin} or more"}
        others = len({row.metric for row in self.rows if row.verdict == "worse" and not row.counts})
        but = f", but worse in {count(others, 'other metric')}" if others and self.verdict != "worse" else ""
        return words.get(self.verdict, self.verdict) + but

    def basis_in_words(self) -> str:
        """It speaks of intervals only if there are some."""
        has_intervals = any(row.change_low != row.change_high and row.counts for row in self.rows)
        intervals = " The 95% confidence covers all intervals at once." if has_intervals else ""
        return f"From {self.basis}.{intervals}" if self.rows and not self.error else ""

    def not_judged_in_words(self) -> str:
        """It leaves out the rows that count and give their reason themselves."""
        told = {
            (name, reason)
            for row in self.rows
            for reason in self.not_judged
            for name in (row.metric, f"{row.metric} at {row.at}")
            if row.counts and reason in row.reason
        }
        left = {why: [name for name in names if (name, why) not in told] for why, names in self.not_judged.items()}
        groups = [f"{', '.join(names)} ({reason})" for reason, names in left.items() if names]
        return f"Not judged: {'; '.join(groups)}." if groups else ""

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> "Comparison":
        return replace(cls(**body), rows=[Row(**row) for row in body["rows"]])
