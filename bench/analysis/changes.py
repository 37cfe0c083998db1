"""Finds lasting steps in a series.

Lone spikes are replaced by their neighbours' median. The series is then split generously, and the weakest
split is dropped until every one that is left is far larger than the run-to-run variation around it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from bench.measure.intervals import Z, t_critical

Array = NDArray[np.float64]

MIN_CHANGE = 0.02  # the smallest step that counts, as a share of the level before it
MIN_LEVEL = 3  # values at a level before it counts as lasting
MIN_SERIES = 8  # with fewer, the variation is anyone's guess
SPIKE_SIGMAS = 4.0
CANDIDATE_SCORE = 3.0
CHANGE_SCORE = 5.0


@dataclass(frozen=True)
class Change:
    index: int  # of the first value after the change
    before: float  # medians of the two levels
    after: float


def find_changes(values: Sequence[float | None] | Array, min_change: float = MIN_CHANGE) -> list[Change]:
    """The lasting steps, in order. None and NaN are gaps, which keep their place in the indices."""
    given = np.array(values, dtype=float)
    known = np.flatnonzero(np.isfinite(given))
    series = given[known]
    if len(series) < MIN_SERIES or np.ptp(series) == 0:
        return []
    smooth = _without_spikes((series - np.median(series)) / np.ptp(series))
    edges = [0, *_prune(smooth, _candidates(smooth)), len(series)]
    levels = [float(np.median(series[start:stop])) for start, stop in pairwise(edges)]
    steps = zip(edges[1:-1], pairwise(levels), strict=True)
    changes = [Change(int(known[edge]), before, after) for edge, (before, after) in steps if before != after]
    return [change for change in changes if abs(change.after - change.before) >= min_change * abs(change.before)]


def _without_spikes(series: Array) -> Array:
    medians = np.median(sliding_window_view(series, 2 * MIN_LEVEL - 1), axis=1)
    local = np.pad(medians, MIN_LEVEL - 1, mode="edge")
    sigma = 1.4826 * np.median(np.abs(np.diff(series))) / math.sqrt(2)
    return np.where(np.abs(series - local) > SPIKE_SIGMAS * sigma, local, series)


def _candidates(series: Array) -> list[int]:
    """Binary segmentation. A split's score is its step in means, in standard errors of point-to-point noise."""
    sigma = np.diff(series).std() / math.sqrt(2)
    splits, pieces = [], [(0, len(series))]
    while pieces:
        start, stop = pieces.pop()
        n = stop - start
        if n < 2 * MIN_LEVEL:
            continue
        left = np.arange(MIN_LEVEL, n - MIN_LEVEL + 1)
        excess = np.cumsum(series[start:stop] - series[start:stop].mean())[left - 1]
        scores = np.abs(excess) * np.sqrt(n / (left * (n - left)))
        # The whole series is always split once: in a short one, the step itself inflates sigma.
        if scores.max() > CANDIDATE_SCORE * sigma or n == len(series):
            splits.append(split := start + int(left[scores.argmax()]))
            pieces += [(start, split), (split, stop)]
    return sorted(splits)


def _prune(series: Array, splits: list[int]) -> list[int]:
    edges = [0, *splits, len(series)]
    scores = [_score(series, *edges[i : i + 3]) for i in range(len(splits))]
    while scores and min(scores) < CHANGE_SCORE:
        weakest = int(np.argmin(scores))
        del edges[weakest + 1], scores[weakest]
        for i in (weakest - 1, weakest):
            if 0 <= i < len(scores):
                scores[i] = _score(series, *edges[i : i + 3])
    return edges[1:-1]


def _score(series: Array, start: int, split: int, stop: int) -> float:
    """Student's t of the step, marked down for few values and for noise that lingers from run to run."""
    before, after = series[start:split], series[split:stop]
    step = abs(float(after.mean() - before.mean()))
    residuals = np.concatenate([before - before.mean(), after - after.mean()])
    squares, df = float(residuals @ residuals), len(residuals) - 2
    if squares < 1e-24:
        return math.inf if step > 1e-12 else 0.0
    lag_1 = min(max(float(residuals[1:] @ residuals[:-1]) / squares, 0.0), 0.9)
    variance = squares / df * (1 + lag_1) / (1 - lag_1) * (1 / len(before) + 1 / len(after))
    return step / math.sqrt(variance) * (Z / t_critical(min(df, 200))) ** 2
