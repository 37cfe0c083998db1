"""Looks up a run's samples for a suite's `summarise`."""

from collections.abc import Sequence

from storage.records import Params, Sample


def values(samples: Sequence[Sample], metric: str, arm: str, params: Params) -> list[float]:
    """In the order measured, so two arms that ran the same cases pair up by position."""
    return [s.value for s in samples if s.metric == metric and s.arm == arm and s.params == params]
