"""Looks up a run's samples for a suite's `summarise`."""

from collections.abc import Sequence

from storage.records import Params, Sample

MAX_PARTS = 32


def values(samples: Sequence[Sample], metric: str, arm: str, params: Params) -> list[float]:
    """One metric's values in the order measured, so two arms that ran the same cases pair up by position."""
    return [s.value for s in samples if s.metric == metric and s.arm == arm and s.params == params]


def by_case(samples: Sequence[Sample], metric: str, arm: str, params: Params) -> dict[str, float]:
    """One metric's values, by case id."""
    return {s.case_id: s.value for s in samples if s.metric == metric and s.arm == arm and s.params == params}


class Cases(dict[str, dict[str, float]]):
    """Each case's samples by their metric."""

    def column(self, metric: str) -> list[float]:
        """Each case's value of the metric, with 0 for a case that lacks it."""
        return [row.get(metric, 0.0) for row in self.values()]

    def total(self, metric: str) -> float:
        return sum(self.column(metric))

    def ratios(self, numerator: str, denominator: str | None = None) -> dict[str, float]:
        """Each case's ratio of two metrics, unless its denominator is 0."""
        divisors = {case: row.get(denominator, 0.0) if denominator else 1.0 for case, row in self.items()}
        return {case: self[case][numerator] / divisor for case, divisor in divisors.items() if divisor}


def cases(samples: Sequence[Sample], arm: str, params: Params) -> Cases:
    """An arm's samples by case. They must have these parameters, and may have others."""
    found = Cases()
    for sample in samples:
        if sample.arm == arm and params.items() <= sample.params.items():
            found.setdefault(sample.case_id, {})[sample.metric] = sample.value
    return found


def parts(samples: Sequence[Sample], params: Params, name: str) -> list[Params]:
    """`params` with each value of the parameter `name` in the samples. Empty if it has one value, or too many."""
    found = dict.fromkeys(sample.params[name] for sample in samples if name in sample.params)
    return [{**params, name: value} for value in found] if 1 < len(found) <= MAX_PARTS else []
