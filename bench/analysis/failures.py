"""Says whether a candidate fails more of its requests than a baseline does, by an exact test on the counts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from statistics import median
from typing import NamedTuple

import scipy

from bench.analysis.contrasts import ALPHA, TOO_FEW, Contrast, Scale
from bench.analysis.shifts import Shift
from storage.records import Verdict

NOTABLE_RISE = 0.01  # a rate that is this much higher is never called the same, however few the requests were
MIN_REQUESTS = 50  # of the candidate. Fewer can show that it is worse, but not that it is the same.
OUTAGE_FACTOR = 3
P_OUTAGE = 0.001


class Count(NamedTuple):
    failed: float
    requests: float

    @property
    def rate(self) -> float:
        return self.failed / self.requests


def count_of(rate: float | None, requests: int | None, sign: int = 1) -> Count | None:
    """None unless the rate is a whole number of failures among that many requests, give or take its rounding.

    `sign` is the metric's: with -1, the rate is that of the requests that did not fail.
    """
    if rate is None or not requests or not 0 <= rate <= 1:
        return None
    rate = rate if sign > 0 else 1 - rate
    failed = round(rate * requests)
    return Count(failed, requests) if math.isclose(rate * requests, failed, rel_tol=0.02) else None


def of_failures(
    baseline: Sequence[Count], candidate: Sequence[Count], margin: float, alpha: float, others: Sequence[Count] = ()
) -> Contrast:
    """Each side has a count for each of its runs. `others` are more runs that show how failures bunch.

    The margin is in points. Without one, any rise that the test is sure of is worse.
    """
    bunching = _bunching([baseline, candidate, others])
    old, new = _total(baseline, bunching), _total(candidate, bunching)
    rise, p_more, p_fewer = new.rate - old.rate, _p_more(old, new), _p_more(new, old)
    low, high = _interval(old, new, alpha)
    verdict: Verdict
    if margin and Scale(1, margin, is_share=True).verdict(old.rate, low, high) == "same":
        verdict = "same"
    elif p_more <= alpha / 2:
        verdict, low = "worse", max(low, 0.0)
    elif p_fewer <= alpha / 2:
        verdict, high = "better", min(high, 0.0)
    elif margin:
        verdict = "no worse" if high < margin else "inconclusive"
    elif round(rise, 9) >= NOTABLE_RISE or p_more <= ALPHA / 2:
        verdict = "inconclusive"
    elif _total(candidate).requests < MIN_REQUESTS:
        return Contrast("inconclusive", old.rate, new.rate, reason=TOO_FEW)
    else:
        verdict = "same" if rise > -NOTABLE_RISE else "no worse"
    is_suspect = verdict == "inconclusive" and rise > margin and (p_more <= ALPHA / 2 or low > margin or not old.failed)
    return Contrast(verdict, old.rate, new.rate, low, high, is_suspect=is_suspect)


def with_counting_error(shift: Shift, before: Sequence[Count], after: Sequence[Count]) -> Shift:
    """Its interval is at least that of the counts. Runs that all have the same rate, such as 0, show no spread."""
    if not before or not after or shift.low is None or shift.high is None:
        return shift
    old, new, change = _total(before), _total(after), shift.after - shift.before
    low, high = (change + end - (new.rate - old.rate) for end in _interval(old, new, ALPHA))
    return replace(shift, low=min(shift.low, low), high=max(shift.high, high))


def turned(contrast: Contrast, sign: int) -> Contrast:
    """A contrast of failures, in the terms of a metric with that sign."""
    if sign > 0:
        return contrast
    before, after = (None if rate is None else 1 - rate for rate in (contrast.before, contrast.after))
    high, low = (None if rise is None else -rise for rise in (contrast.low, contrast.high))
    return replace(contrast, before=before, after=after, low=low, high=high)


def without_outages(history: Sequence[Count]) -> list[Count]:
    """The runs that did not fail far more often than the usual one. The others would excuse any candidate."""
    rate, requests = median(each.rate for each in history), _total(history).requests
    usual = Count(rate * requests, requests)
    return [each for each in history if each.rate <= OUTAGE_FACTOR * rate or _p_more(usual, each) > P_OUTAGE]


def _total(counts: Sequence[Count], bunching: float = 1.0) -> Count:
    return Count(sum(each.failed for each in counts) / bunching, sum(each.requests for each in counts) / bunching)


def _bunching(groups: Sequence[Sequence[Count]]) -> float:
    """How many failures are worth one independent failure: one hiccup of a server can fail many requests of a run.

    This is Pearson's dispersion between the runs of each group, which divides the counts (Rao and Scott, 1992).
    """
    squares, df = 0.0, 0
    for runs in groups:
        if runs and 0 < (rate := _total(runs).rate) < 1:
            squares += sum(each.requests * (each.rate - rate) ** 2 for each in runs) / (rate * (1 - rate))
            df += len(runs) - 1
    return max(1.0, squares / df) if df else 1.0


def _p_more(old: Count, new: Count) -> float:
    """The exact conditional binomial test: the chance that so many of all failures fall to `new`, at equal rates."""
    share = new.requests / (old.requests + new.requests)
    return float(scipy.special.betainc(new.failed, old.failed + 1, share)) if new.failed else 1.0


def _interval(old: Count, new: Count, alpha: float) -> tuple[float, float]:
    """Of the difference of the rates, by Newcombe's method from each rate's Jeffreys interval."""

    def distances(count: Count) -> tuple[float, float]:
        shape = count.failed + 0.5, count.requests - count.failed + 0.5
        low, high = (float(scipy.special.betaincinv(*shape, tail)) for tail in (alpha / 2, 1 - alpha / 2))
        return max(0.0, count.rate - low), max(0.0, high - count.rate)

    (old_down, old_up), (new_down, new_up), rise = distances(old), distances(new), new.rate - old.rate
    return rise - math.hypot(new_down, old_up), rise + math.hypot(new_up, old_down)
