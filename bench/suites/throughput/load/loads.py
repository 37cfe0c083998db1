"""A run's samples, grouped by load and by request."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from bench.spec.display import point_label
from storage.records import Params, Sample

# The arms of the samples: one case for each request, gaps drawn from them all, and the load as a whole.
REQUEST, GAP, LOAD = "request", "gap", "load"

Request = dict[str, float]


@dataclass
class Load:
    point: Params
    by_case: dict[str, Request] = field(default_factory=dict)
    gaps: list[float] = field(default_factory=list)
    whole: list[Sample] = field(default_factory=list)

    @property
    def requests(self) -> list[Request]:
        return list(self.by_case.values())

    @property
    def succeeded(self) -> list[Request]:
        return [request for request in self.requests if not request["failed"]]

    def each(self, metric: str) -> list[float]:
        return [request[metric] for request in self.succeeded if metric in request]

    def overall(self, metric: str) -> float | None:
        return next((sample.value for sample in self.whole if sample.metric == metric), None)

    def mean_concurrency(self) -> float:
        duration = max(r["ended_s"] for r in self.requests) - min(r["sent_s"] for r in self.requests)
        return sum(r["ended_s"] - r["sent_s"] for r in self.requests) / duration

    def waited(self) -> bool:
        """Whether the time before a request could be written, for a place or a connection, matters."""
        return fmean(self.each("wait_ms")) > max(10, 0.1 * fmean(self.each("ttft_ms")))

    def falls_behind(self) -> bool:
        """Whether a queue builds up: arrivals wait ever longer, by over a tenth of the time that passes."""
        third = len(self.succeeded) // 3
        if "rate" not in self.point or third < 2:
            return False
        (early_s, early_ms), (late_s, late_ms) = (
            np.median([(r["sent_s"] - r["wait_ms"] / 1000, r["wait_ms"] + r["ttft_ms"]) for r in part], axis=0)
            for part in (self.succeeded[:third], self.succeeded[-third:])
        )
        return bool(late_ms > 2 * early_ms and (late_ms - early_ms) / 1000 > 0.1 * (late_s - early_s))


def by_load(samples: Sequence[Sample]) -> list[Load]:
    loads: dict[str, Load] = {}
    for sample in samples:
        load = loads.get(key := point_label(sample.params)) or loads.setdefault(key, Load(sample.params))
        if sample.arm == REQUEST:
            load.by_case.setdefault(sample.case_id, {})[sample.metric] = sample.value
        elif sample.arm == GAP:
            load.gaps.append(sample.value)
        else:
            load.whole.append(sample)
    return list(loads.values())
