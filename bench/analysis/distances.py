"""Judges a distance from an ideal that is averaged over fixed cases, such as a KL from a reference.

While nothing changes it is all but constant, so a test of signs would make much of the smallest move. Under load a near
tie can go the other way, and the rest of that case is then other text. So a change must be both large and sure.
"""

import math
from dataclasses import dataclass
from statistics import fmean, stdev

from bench.analysis.contrasts import NOTHING, Contrast, Scale
from bench.analysis.noise import Difference
from bench.analysis.outputs import ROUNDING, case_changes
from bench.analysis.shifts import Observation
from bench.spec.display import count
from bench.spec.suite import Metric
from storage.records import Result, Verdict

LEAST_SHARE = 0.2  # of the distance, for an alert
FAR_ERRORS = 6  # standard errors of the nearer side's mean, beyond which no other text could explain a change
MIN_CASES = 3


@dataclass(frozen=True)
class Distance:
    """Its observations are turned so that higher is worse."""

    metric: Metric

    def observation(self, result: Result) -> Observation:
        assert result.value is not None
        return Observation(0, self.metric.sign * result.value, cases=self.metric.turned_cases(result.cases))

    def difference(self, before: Observation, after: Observation) -> Difference:
        changes = case_changes(before.cases, after.cases)
        error = _error(changes) if len(changes) > 1 else abs(after.value - before.value)
        return Difference(after.value - before.value, max(error, NOTHING), max(1, len(changes) - 1))

    def p(self, before: Observation, after: Observation, least: float | None = None) -> float:
        """One-sided, that it has moved. It is 1 for a move under `least`, and for one that a single case has made."""
        near, far = sorted((before, after), key=lambda each: each.value)
        if least is None:
            least = max(self.metric.floor, LEAST_SHARE * (near.value - self.metric.sign * self.metric.ideal))
        if far.value - near.value < least or len(changes := sorted(case_changes(near.cases, far.cases))) < MIN_CASES:
            return 1.0
        if (without_largest := fmean(changes[:-1])) < least / 2:
            return 1.0
        # A fault in a few cases widens the paired interval as much as it moves the mean.
        if without_largest > FAR_ERRORS * math.sqrt(2) * _error(list(near.cases.values())):
            return 0.0
        return Difference(fmean(changes), max(_error(changes), NOTHING), len(changes) - 1).p()

    def contrast(self, baseline: Result, candidate: Result, scale: Scale, alpha: float) -> Contrast:
        """A change under the metric's floor is the same, whatever the margin."""
        before, after = baseline.value or 0.0, candidate.value or 0.0
        old, new = self.observation(baseline), self.observation(candidate)
        changes = case_changes(old.cases, new.cases)
        if not any(changes) and abs(after - before) <= ROUNDING:
            return Contrast("same", before, after)
        if len(changes) < MIN_CASES:
            return Contrast("inconclusive", before, after, reason=f"a verdict takes {MIN_CASES} cases, so raise cases")
        margin = max(self.metric.floor, scale.limits(before)[1])
        low, high = self.difference(old, new).interval(alpha)
        verdict: Verdict = "inconclusive" if high >= margin else "same" if low > -margin else "no worse"
        if verdict != "same" and self.p(old, new, margin) <= alpha / 2:
            verdict = "worse" if new.value > old.value else "better"
            low, high = (max(low, 0.0), high) if verdict == "worse" else (low, min(high, 0.0))
        reason = f"{count(len(changes), 'case')} leave it open, so raise cases" if verdict == "inconclusive" else ""
        return Contrast(verdict, before, after, *self.metric.turned_interval(low, high), reason)


def _error(values: list[float]) -> float:
    return stdev(values) / math.sqrt(len(values))
