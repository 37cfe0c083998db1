"""Looks up a run's samples for a suite's `summarise`."""

from collections.abc import Mapping, Sequence

from storage.records import Params, Sample


def values(samples: Sequence[Sample], metric: str, arm: str, params: Params) -> list[float]:
    """In the order measured, so two arms that ran the same cases pair up by position."""
    return [s.value for s in samples if s.metric == metric and s.arm == arm and s.params == params]


def by_case(samples: Sequence[Sample], metric: str, arm: str, params: Params) -> dict[str, float]:
    return {s.case_id: s.value for s in samples if s.metric == metric and s.arm == arm and s.params == params}


def ratios(numerators: Mapping[str, float], denominators: Mapping[str, float]) -> dict[str, float]:
    """Of the cases that have one."""
    return {case: value / denominators[case] for case, value in numerators.items() if denominators[case]}
