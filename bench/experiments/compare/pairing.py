"""Judges pairs of runs that were made in turns. Every experiment that interleaves variants uses this."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import numpy as np

from bench.analysis.contrasts import TOO_FEW, Contrast, Scale, of_pairs, of_short_runs
from bench.analysis.failures import count_of, of_failures, turned
from bench.experiments.compare.judging import has_both
from bench.experiments.compare.rows import Key, Pair
from bench.experiments.measured import is_short
from bench.experiments.strategy import Measured
from bench.measure.intervals import has_percentile
from bench.spec import series
from bench.spec.suite import Metric
from storage.records import Result, Run

# If one of these facts changes between two runs of a variant, they no longer measure one thing.
_MUST_HOLD = ("commit", "uncommitted_changes", "packages", "model_weights", "server_build", "gpu_indices")


@dataclass
class Pairs:
    """The pairs of one baseline and one candidate."""

    all: list[Pair] = field(default_factory=list)
    quiet: list[Pair] = field(default_factory=list)  # those that nothing disturbed
    _starts: list[Sequence[Hashable]] = field(default_factory=list)  # of the quiet ones

    def add(self, pair: Pair, *, is_disturbed: bool, starts: Sequence[Hashable] = ()) -> None:
        """`starts` name the start of each side's server. They are needed if a start may serve several pairs."""
        self.all.append(pair)
        if not is_disturbed:
            self.quiet.append(pair)
            self._starts.append(starts)

    def contrast(self, metric: Metric, key: Key, scale: Scale, alpha: float) -> Contrast:
        """For a metric that varies from run to run."""
        known = [pair for pair in self.all if has_both(pair, key)]
        if metric.guard == "errors":  # a request that failed on a busy machine has failed all the same
            old, new = (
                [count_of(each[key].value, each[key].n, metric.sign) for each in side]
                for side in zip(*known, strict=True)
            )
            if all(old) and all(new):
                found = of_failures([*filter(None, old)], [*filter(None, new)], scale.margin, alpha)
                found = turned(found, metric.sign)
                return found if len(known) > 1 or found.verdict == "worse" else replace(found, verdict="inconclusive")
        # A disturbed pair is only there to be shown: one pair never gives a verdict.
        quiet = [pair for pair in self.quiet if has_both(pair, key)] or known[:1]
        starts = [own for pair, own in zip(self.quiet, self._starts, strict=True) if own and has_both(pair, key)]
        sides = [[pair[side][key] for pair in quiet] for side in (0, 1)]
        if metric.percentile and all(each.cases for side in sides for each in side):
            baseline, candidate = ([list(each.cases.values()) for each in side] for side in sides)
            if not all(has_percentile(sum(map(len, side)), metric.percentile[1]) for side in (baseline, candidate)):
                return Contrast("inconclusive", reason=TOO_FEW)
            return of_short_runs(baseline, candidate, metric.percentile[1], scale, alpha, starts)
        before, after = ([each.value or 0.0 for each in side] for side in sides)
        return of_pairs(before, after, scale, alpha, starts)


def with_short_tails(measured: Measured, metrics: Mapping[str, Metric]) -> Measured:
    """A percentile that has too few samples gets them as its cases, so that they can be pooled over the pairs."""

    def filled(result: Result) -> Result:
        if not (of := metrics.get(result.metric)) or not of.percentile or not is_short(result, of.percentile[1]):
            return result
        name, percent = of.percentile
        values = [each.value for each in measured.samples if each.metric == name and each.params == result.params]
        if len(values) != result.n:
            return result
        cases = {str(index): value for index, value in enumerate(values)}
        return replace(result, value=float(np.percentile(values, percent)), cases=cases)

    return replace(measured, results=[filled(each) for each in measured.results])


def time_limit(runs: Sequence[Run], seconds: float | None) -> datetime | None:
    """When an experiment's time runs out. It counts from the start of its first run."""
    start = runs[0].started_at if runs else None
    return start + timedelta(seconds=seconds) if start and seconds else None


def is_out_of_time(runs: Sequence[Run], rounds: int, seconds: float | None) -> bool:
    """Whether another round of the usual length would end after the time limit."""
    start, end = runs[0].started_at, runs[-1].finished_at
    taken = (end - start).total_seconds() if start and end else 0.0
    return seconds is not None and taken * (rounds + 1) / rounds > seconds


def what_changed(old: Run, new: Run) -> str | None:
    """The name of something that two runs of one variant should have in common, and do not."""
    changed = [name for name in _MUST_HOLD if old.facts.get(name) != new.facts.get(name)]
    changed += series.differences(old.identity, new.identity)  # such as a file of prompts, which each run reads anew
    return next(iter(changed), None)
