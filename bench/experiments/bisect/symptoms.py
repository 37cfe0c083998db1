"""What a bisection follows: a timing, a metric of the outputs, or a check. It reads that from each run."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.analysis.contrasts import ALPHA, Contrast, Scale, of_pairs
from bench.experiments.compare import judging, rows
from bench.experiments.compare.gate import Gate
from bench.experiments.compare.rows import Key
from bench.experiments.strategy import Measured
from bench.spec.display import point_label
from bench.spec.suite import Metric
from storage.records import Result

LEAST = 0.01  # of the larger of the ends' values. Smaller ones count as this, since 0 has no logarithm.


@dataclass(frozen=True)
class Shown:
    """What a run shows. Its outputs are held to those of the first run of the good revision."""

    results: Mapping[Key, Result]
    checks: Mapping[Key, bool]

    @classmethod
    def of(cls, measured: Measured, good: Measured) -> "Shown":
        checks = {(each.name, point_label(each.params)): each.passed for each in measured.checks}
        return cls(rows.paired([good, measured], good)[1], checks)


@dataclass(frozen=True)
class Symptom:
    key: Key
    metric: Metric | None  # None for a check
    good: Shown  # the first runs of the two ends
    bad: Shown

    @property
    def is_timing(self) -> bool:
        return bool(self.metric and judging.varies(self.metric))

    def value(self, run: Shown) -> float | None:
        if not self.metric:
            return float(run.checks[self.key]) if self.key in run.checks else None
        return run.results[self.key].value if self.key in run.results else None

    def badness(self, run: Shown) -> float | None:
        """For a timing, a logarithm for which higher is worse. For the others, 1 if the run is bad and 0 if not."""
        value, good, bad = self.value(run), self.value(self.good) or 0.0, self.value(self.bad) or 0.0
        if value is None or not self.metric:
            return None if value is None else 1 - value
        if self.is_timing:
            return self.metric.sign * math.log(
                max(value, 0 if value > 0 and min(good, bad) > 0 else LEAST * (max(good, bad) or 1))
            )
        if self.metric.judge == "invariant":  # any move counts, so the first revision that moved it is found
            return float(self.metric.sign * (value - good) > 0)
        if self.metric.judge == "drift":
            return float(value > math.sqrt(max(good, self.metric.floor / 10) * bad))
        return float(abs(value - bad) < abs(value - good))

    def contrast(self, pairs: Sequence[tuple[Shown, Shown]]) -> Contrast:
        """From the first run of each pair to the second."""
        old, new = ([self.value(run) or 0.0 for run in side] for side in zip(*pairs, strict=True))
        if not self.metric:
            return Contrast("worse" if new[0] < old[0] else "same", old[0], new[0])
        scale = Scale(self.metric.sign, 0.0, self.metric.is_share)
        if self.is_timing:
            return of_pairs(old, new, scale, ALPHA)
        before, after = (run.results[self.key] for run in pairs[0])
        return judging.of_outputs(self.metric, before, after, scale, ALPHA)


def possible(
    metrics: Mapping[str, Metric], good: Shown, bad: Shown, name: str | None, at: str | None, is_check: bool | None
) -> Iterator[Symptom]:
    """Those that both ends have: checks, then outputs, then timings. Without a `name`, what a comparison judges."""
    roles = Gate(0.0).roles(metrics.values())
    found = [Symptom(key, None, good, bad) for key in good.checks if is_check is not False]
    found += (
        Symptom(key, metric, good, bad)
        for key in good.results
        if (metric := metrics[key[0]]).better and not is_check and (name or roles.get(key[0], "other") != "other")
    )
    for each in sorted(found, key=lambda each: each.is_timing):
        if name in (None, each.key[0]) and at in (None, each.key[1]) and None not in map(each.value, (good, bad)):
            yield each
