"""Says of two sets of values whether the second is better, worse or the same within a margin."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

import numpy as np

from bench.analysis.noise import Difference
from bench.analysis.spread import Spread
from storage.records import Verdict

ALPHA = 0.05  # the chance of calling equal things different, over all metrics and all looks
FIRST_LOOK = 5
TRIM = 0.1
NOTHING = 1e-200  # an interval this close to 0 comes from values that never varied
TOO_FEW = "too few requests"

Starts = Sequence[Sequence[Hashable]]  # for each pair, the names of the starts of the servers that its runs used


@dataclass(frozen=True)
class Scale:
    sign: int  # 1 if higher is worse, else -1
    margin: float
    is_share: bool = False  # then the margin is in percentage points

    def verdict(self, before: float, low: float, high: float) -> Verdict:
        """From the interval of the change. Being within the margin comes first, so tiny sure changes are `same`."""
        down, up = self.limits(before)
        if down < low <= high < up or max(-low, high) < NOTHING:
            return "same"
        if low > 0 or high < 0:
            return "worse" if self.sign * low > 0 else "better"
        return "no worse" if (high < up if self.sign > 0 else low > down) else "inconclusive"

    def limits(self, before: float) -> tuple[float, float]:
        """The fall and the rise from `before` that just reach the margin.

        The margin is a ratio either way: 5% more time and the 4.8% less speed that it means both just reach 5%.
        """
        up = self.margin * (1.0 if self.is_share else abs(before))
        return -up if self.is_share else -up / (1 + self.margin), up

    def is_worse(self, before: float, change: float) -> bool:
        """Whether the change is for the worse, and larger than the margin."""
        down, up = self.limits(before)
        return change > up if self.sign > 0 else change < down


@dataclass(frozen=True)
class Contrast:
    verdict: Verdict
    before: float | None = None
    after: float | None = None
    low: float | None = None  # the interval of after - before
    high: float | None = None
    reason: str = ""  # why there is no verdict, if more rounds would not give one
    is_suspect: bool = False  # there is no verdict, but too much speaks against the candidate to let it pass


def looks(most_pairs: int) -> list[int]:
    """The numbers of pairs at which to test. Testing after every pair would call equal things different."""
    doubled = (FIRST_LOOK << step for step in range(most_pairs.bit_length()))
    return [*(n for n in doubled if 1.25 * n <= most_pairs), most_pairs]


def alpha_between(done: int, pairs: int, most_pairs: int) -> float:
    """What a look at `pairs` may spend after one at `done`. Over all looks it adds up to ALPHA."""
    return ALPHA * (math.sqrt(pairs / most_pairs) - math.sqrt(done / most_pairs))


def of_pairs(
    baseline: Sequence[float], candidate: Sequence[float], scale: Scale, alpha: float, starts: Starts = ()
) -> Contrast:
    """A machine's slow spells multiply both times of a pair, so ratios are used wherever they exist."""
    old, new = np.asarray(baseline, float), np.asarray(candidate, float)
    if len(old) < 2:
        return Contrast("inconclusive", fmean(old), fmean(new))
    if scale.is_share or min(old.min(), new.min()) <= 0:
        before, found = fmean(old), _trimmed_mean((new - old).tolist(), 0.0)  # trimming would hide rare failures
        change, low, high = found.value, *_over_starts(found, starts).interval(alpha)
    else:
        before, found = float(np.median(old)), _trimmed_mean(np.log(new / old).tolist(), TRIM)
        logs = found.value, *_over_starts(found, starts).interval(alpha)
        change, low, high = (before * math.expm1(min(each, 50)) for each in logs)
    return Contrast(scale.verdict(before, low, high), before, before + change, low, high)


def of_short_runs(
    baseline: Sequence[Sequence[float]],
    candidate: Sequence[Sequence[float]],
    percent: int,
    scale: Scale,
    alpha: float,
    starts: Starts = (),
) -> Contrast:
    """A percentile that no single run has enough samples for. Its values are those of each side's pooled samples.

    The samples of one run are not independent, so the interval comes from each pair's slowest samples. It is then
    stretched to leave as much room around the pooled change, which can only make a verdict rarer.
    """
    old, new = ([float(np.percentile(run, percent)) for run in side] for side in (baseline, candidate))
    before, after = (float(np.percentile(np.concatenate(side), percent)) for side in (baseline, candidate))
    found = of_pairs(old, new, scale, alpha, starts)
    if found.low is None or found.high is None or not found.before or not found.after:
        return Contrast("inconclusive", before, after)
    ratios = [1 + end / found.before for end in (found.low, found.high)]
    ends = [centre * ratio - before for ratio in ratios for centre in (before, after * found.before / found.after)]
    return Contrast(scale.verdict(before, min(ends), max(ends)), before, after, min(ends), max(ends))


def of_difference(before: float, found: Difference, scale: Scale, alpha: float) -> Contrast:
    low, high = found.interval(alpha)
    return Contrast(scale.verdict(before, low, high), before, before + found.value, low, high)


def of_stored_runs(
    before: float, after: float, spreads: tuple[Spread, Spread], scale: Scale, alpha: float, runs_before: int = 1
) -> Contrast:
    """One run against another, or against the mean of several. Only the cautious interval can call them different."""

    def contrast(*, cautious: bool) -> Contrast:
        old, new = spreads[0].noise(before, cautious=cautious), spreads[1].noise(spreads[1].mean, cautious=cautious)
        error = math.hypot(old.error / math.sqrt(runs_before), new.error)
        return of_difference(before, Difference(after - before, error, min(old.df, new.df)), scale, alpha)

    plain = contrast(cautious=False)
    if plain.verdict not in ("better", "worse"):
        return plain
    found = contrast(cautious=True)
    if found.verdict == plain.verdict:
        return found
    return replace(found, verdict="no worse" if plain.verdict == "better" else "inconclusive")


def overall(verdicts: Sequence[Verdict]) -> Verdict:
    order: tuple[Verdict, ...] = ("worse", "inconclusive", "better", "no worse", "same")
    return next((verdict for verdict in order if verdict in verdicts), "inconclusive")


def _over_starts(found: Difference, starts: Starts) -> Difference:
    """Pairs that share a start are not independent. This allows for the worst case, that only starts differ.

    The pairs' covariance is then the number of starts that they share. The degrees of freedom are Satterthwaite's.
    """
    if len(starts) < 2:
        return found
    shared = np.array([[len({*one} & {*other}) for other in starts] for one in starts], float)
    centred, n = shared - shared.mean(axis=0), len(starts)
    if (spread := float(np.trace(centred))) < 1e-9:  # all had the same starts
        return replace(found, error=math.inf)
    df = spread**2 / float(np.sum(centred * centred.T))
    return Difference(
        found.value, found.error * math.sqrt(shared.sum() / n * (n - 1) / spread), found.df * df / (n - 1)
    )


def _trimmed_mean(values: Sequence[float], share: float) -> Difference:
    """With the error of Tukey and McLaughlin (1963), so that one spoilt pair does not cost dozens more."""
    ordered, n = np.sort(values), len(values)
    kept = ordered[(cut := int(share * n)) : n - cut]
    variance = np.clip(ordered, kept[0], kept[-1]).var() * n / (len(kept) * (len(kept) - 1))
    return Difference(float(kept.mean()), math.sqrt(variance), len(kept) - 1)
