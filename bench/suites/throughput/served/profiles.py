"""Load profiles. Each picks its next load from the result of the last, and sends nothing itself."""

import random
from dataclasses import dataclass
from itertools import accumulate
from typing import Protocol

from bench.spec.display import point_label
from bench.suites.throughput.served.loads import Load, Readings
from bench.suites.throughput.served.settings import Settings
from storage.records import Params


class Profile(Protocol):
    def next_point(self, last: Load | None) -> Params | None:
        """`last` is None at first. The answer is None when the profile has ended."""

    def arrivals(self, point: Params, sessions: int, rate: float) -> list[float]:
        """The seconds at which that many sessions start, at `rate` sessions a second."""

    def readings(self, point: Params) -> Readings:
        """What the profile knows about one of its loads, to be stored with it."""


@dataclass
class Sweep:
    """The loads that the settings list, lightest first, until too many requests of one fail."""

    settings: Settings
    points: list[Params]

    def next_point(self, last: Load | None) -> Params | None:
        if not self.points or (last and is_overloaded(self.settings, last)):
            return None
        return self.points.pop(0)

    def arrivals(self, point: Params, sessions: int, rate: float) -> list[float]:
        return poisson_arrivals(sessions, rate, random.Random(self.settings.seed))

    def readings(self, point: Params) -> Readings:
        return {}


def poisson_arrivals(number: int, rate: float, rng: random.Random) -> list[float]:
    """Seconds from the start. Scaled to their expected span, or a short run would have another rate than it says."""
    times = list(accumulate((rng.expovariate(1) for _ in range(number - 1)), initial=0.0))
    return [each / (times[-1] or 1) * (number - 1) / rate for each in times]


def sweeps(settings: Settings, max_concurrency: int) -> list[list[Params]]:
    """The points, in groups that differ only in their load. Each group has a profile of its own."""
    found: dict[str, list[Params]] = {}
    for point in settings.points(max_concurrency):
        found.setdefault(point_label(settings.sweep_of(point)), []).append(point)
    return list(found.values())


def is_overloaded(settings: Settings, load: Load) -> bool:
    if load.overall("piled_up"):  # it was given up, and is smaller than planned
        return load.failures > settings.max_error_rate * len(load.requests)
    return load.failures > settings.tolerated_failures(load.point, len(load.requests))
