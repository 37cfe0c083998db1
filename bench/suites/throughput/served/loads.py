"""A run's samples, grouped by load and by request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from bench.spec.display import point_label
from bench.suites.server_up import SERVER_GONE
from storage.records import Params, Sample

# The arms of the samples: one case for each request, gaps drawn from them all, and the load as a whole.
REQUEST, GAP, LOAD = "request", "gap", "load"
OUT_OF_TIME = "out_of_time"  # the arm of one sample, at the load for which the run had no time left

OF_SEARCH = ("step", "requests")  # the parameters that a search adds to each of its points

RequestSamples = dict[str, float]
Readings = dict[str, float | None]  # of a load as a whole


@dataclass
class Load:
    point: Params
    by_case: dict[str, RequestSamples] = field(default_factory=dict)
    gaps: dict[str, list[float]] = field(default_factory=dict)  # by request
    whole: list[Sample] = field(default_factory=list)

    @cached_property
    def requests(self) -> list[RequestSamples]:
        return list(self.by_case.values())

    @cached_property
    def succeeded(self) -> list[RequestSamples]:
        return [request for request in self.requests if not request["failed"]]

    def each(self, metric: str) -> list[float]:
        return [request[metric] for request in self.succeeded if metric in request]

    def overall(self, metric: str) -> float | None:
        return next((sample.value for sample in self.whole if sample.metric == metric), None)

    @property
    def failures(self) -> int:
        return len(self.by_case) - len(self.succeeded)

    @property
    def is_trace(self) -> bool:
        return "time_scale" in self.point

    @property
    def has_arrivals(self) -> bool:
        """Whether requests were due at times of their own, and not when a user's last one had ended."""
        return "rate" in self.point or self.is_trace

    @property
    def why_behind(self) -> str:
        """If a queue grew: where, in words."""
        return "requests piled up behind the cap on concurrency" if self.overall("capped") else "the server fell behind"

    def waited(self) -> bool:
        """Whether the time before a request could be written, for a place or a connection, matters."""
        return fmean(self.each("wait_ms")) > max(10, 0.1 * fmean(self.each("ttft_ms")))

    def from_arrival(self, metric: str) -> list[float]:
        """A latency of each request, with its wait to be sent."""
        return [request["wait_ms"] + request[metric] for request in self.succeeded]


def named(point: Params) -> Params:
    """A point for a message, without the step and the size that a search gave it."""
    return {name: value for name, value in point.items() if name not in OF_SEARCH}


def by_load(samples: Sequence[Sample]) -> list[Load]:
    loads: dict[str, Load] = {}
    for sample in (each for each in samples if each.arm not in (SERVER_GONE, OUT_OF_TIME)):
        load = loads.get(key := point_label(sample.params)) or loads.setdefault(key, Load(sample.params))
        if sample.arm == REQUEST:
            load.by_case.setdefault(sample.case_id, {})[sample.metric] = sample.value
        elif sample.arm == GAP:
            load.gaps.setdefault(sample.case_id, []).append(sample.value)
        else:
            load.whole.append(sample)
    return list(loads.values())
