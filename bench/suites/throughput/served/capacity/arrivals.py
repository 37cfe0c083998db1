"""Poisson arrivals whose bursts are those of a long run.

A tail latency comes from the few worst bursts. Most short draws happen to lack them and some have far too many, so a
load of a few hundred random arrivals would overstate the capacity, and by another amount each time.
"""

from functools import cache

import numpy as np

UTILISATIONS = np.array([0.5, 0.65, 0.75, 0.82, 0.88, 0.92])  # of the queues by which a draw's bursts are measured
WINDOWS = (4, 16, 48)  # numbers of arrivals in a row, as a server that batches has them open at once
LONG_RUN = 400_000
ROUNDS, MOST_DRAWS, MOST_GAPS = 8, 40, 16_000  # the last two are of each round


def typical_arrivals(count: int, rate: float, share: float, seed: int) -> list[float]:
    """Seconds from the start, at exactly that rate. `share` is the quantile of latency that is to be typical.

    Each round draws some stretch of the best gaps so far again, in several ways, and keeps the most typical.
    """
    if count < 3:
        return [number / rate for number in range(count)]
    rng, size = np.random.default_rng(seed), (int(np.clip(MOST_GAPS // count, 2, MOST_DRAWS)), count - 1)
    gaps = rng.exponential(size=size)
    for _ in range(ROUNDS):
        gaps /= gaps.mean(axis=1, keepdims=True)
        best = gaps[_oddness(gaps, min(share, 0.99)).argmin()]
        starts, lengths = rng.integers(count, size=(size[0], 1)), rng.uniform(0, count / 3, size=(size[0], 1))
        gaps = np.where((np.arange(count - 1) - starts) % count < lengths, rng.exponential(size=size), best)
        gaps[0] = best
    return [0.0, *(np.cumsum(best) / rate).tolist()]


def _oddness(gaps: np.ndarray, share: float) -> np.ndarray:
    """How far each draw's bursts are from those of a long run. A queue too slow to settle in the draw is left out."""
    backlogs, count = _backlogs(gaps), gaps.shape[1]
    misfits = np.log(_bursts(gaps, backlogs, share) / _usual_bursts(share)) ** 2
    misfits[: len(UTILISATIONS)][np.maximum(count, 10) * (1 - UTILISATIONS) ** 2 < 2] = np.nan
    third = max(1, count // 3)
    early, late = (1 + part.mean(axis=1) for part in (backlogs[-2, :, :third], backlogs[-2, :, -third:]))
    # A draw that ends in its burst would look like a growing queue.
    oddness: np.ndarray = np.nansum(misfits, axis=0) + 0.1 * np.maximum(0, np.log(late / early)) ** 2
    return oddness


def _backlogs(gaps: np.ndarray) -> np.ndarray:
    """The requests that each arrival finds in each queue, by Lindley's recursion: [queues, draws, arrivals]."""
    excess = np.cumsum(1 - gaps / UTILISATIONS[:, None, None], axis=2)
    backlogs: np.ndarray = excess - np.minimum(np.minimum.accumulate(excess, axis=2), 0)
    return backlogs


def _bursts(gaps: np.ndarray, backlogs: np.ndarray, share: float) -> np.ndarray:
    """That quantile of each queue's backlog, and of how crowded each window is: [measures, draws]."""
    times = np.cumsum(gaps, axis=1)
    spans = (times - np.roll(times, size, axis=1) for size in WINDOWS)
    # The draw is taken as a circle. The power gives each window about the same weight.
    crowding = [
        (size / np.maximum(np.quantile(span % times[:, -1:], 1 - share, axis=1), size / 10)) ** (size**0.5 / 2)
        if 2 * size < gaps.shape[1]
        else np.full(len(gaps), np.nan)
        for size, span in zip(WINDOWS, spans, strict=True)
    ]
    return np.vstack([1 + np.quantile(backlogs, share, axis=2), crowding])


@cache
def _usual_bursts(share: float) -> np.ndarray:
    gaps = np.random.default_rng(0).exponential(size=(1, LONG_RUN))
    return _bursts(gaps, _backlogs(gaps), share)
