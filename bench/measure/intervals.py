"""Estimates with 95% intervals. Too few samples give no interval, rather than a wrong one.

Runs cannot count on SciPy, so the two distributions that we need are here; the tests check them against it.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from storage.records import Params, Result

CONFIDENCE = 0.95
Z = NormalDist().inv_cdf((1 + CONFIDENCE) / 2)
MIN_FOR_MEDIAN = 6  # the least n for which two order statistics hold the median 95% of the time


class Estimate(NamedTuple):
    value: float | None
    low: float | None
    high: float | None
    n: int

    def result(self, metric: str, params: Params, cases: Mapping[str, float] | None = None) -> Result:
        """Makes a `Result` of the estimate."""
        return Result(metric, self.value, self.low, self.high, self.n, params, dict(cases or {}))

    def excludes(self, value: float) -> bool:
        return self.low is not None and self.high is not None and not self.low <= value <= self.high


@cache
def t_critical(df: int, confidence: float = CONFIDENCE) -> float:
    """Student's two-sided critical value. With t = sqrt(df) tan(a), the density of a is cos(a)^(df - 1)."""
    angles = np.linspace(0, min(math.pi / 2, 12 / math.sqrt(df)), 20_001)
    density = np.cos(angles) ** (df - 1)
    mass = np.concatenate([[0], np.cumsum(density[1:] + density[:-1])])
    return math.sqrt(df) * math.tan(float(np.interp(confidence * mass[-1], mass, angles)))


def _binomial_cdf(n: int, p: float) -> np.ndarray:
    """P(at most k successes in n tries), for k from 0 to n."""
    log_ways = np.concatenate([[0], np.cumsum(np.log(np.arange(n, 0, -1) / np.arange(1, n + 1)))])
    k = np.arange(n + 1)
    return np.cumsum(np.exp(log_ways + k * math.log(p) + (n - k) * math.log(1 - p)))


def has_percentile(n: int, percent: int) -> bool:
    """Whether, of so many values, one is expected beyond it."""
    return n > 0 and (percent <= 50 or n * (100 - percent) >= 100)


def correlation_time(values: Sequence[float]) -> float:
    """How many values in a row are worth one independent value: the larger figure for them and for their ranks.

    It sums the autocorrelations for as long as pairs of them are positive (Geyer, 1992).
    """
    n, longest = len(values), 1.0
    for series in (np.asarray(values, float), np.searchsorted(np.sort(values), values)):
        if n > 1 and np.ptp(series):
            covariances = np.fft.irfft(np.abs(np.fft.rfft(series - series.mean(), 2 * n)) ** 2)[: n - n % 2]
            pairs = covariances.reshape(-1, 2).sum(axis=1) / covariances[0]
            longest = max(longest, 2 * float(pairs[: np.argmax(np.append(pairs, 0) <= 0)].sum()) - 1)
    return longest


def percentile(values: Sequence[float], percent: int, independent: float | None = None) -> Estimate:
    """A percentile between two order statistics. It is unknown unless one value is expected beyond it.

    Values that depend on one another are worth only so many `independent` ones, which widens the interval.
    """
    ordered, n = sorted(values), len(values)
    if not has_percentile(n, percent):
        return Estimate(None, None, None, n)
    centre, share = float(np.percentile(ordered, percent)), percent / 100
    low, high = (int(np.sum(_binomial_cdf(n, each) <= (1 - CONFIDENCE) / 2)) for each in (share, 1 - share))
    if independent is not None:
        margin = Z * math.sqrt(share * (1 - share) / independent) if independent else 1.0
        low, high = (min(rank, math.ceil(n * (each - margin))) for rank, each in ((low, share), (high, 1 - share)))
    if min(low, high) < 1:
        return Estimate(centre, None, None, n)
    return Estimate(centre, ordered[low - 1], ordered[-high], n)


def median(values: Sequence[float], independent: float | None = None) -> Estimate:
    """The median. Its interval needs at least 6 values."""
    return percentile(values, 50, independent)


def mean(values: Sequence[float]) -> Estimate:
    """The mean, with a t interval."""
    n, centre = len(values), float(np.mean(values))
    if n < 2 or (error := float(np.std(values, ddof=1)) / math.sqrt(n)) < 1e-12:
        return Estimate(centre, None, None, n)
    return Estimate(centre, centre - t_critical(n - 1) * error, centre + t_critical(n - 1) * error, n)


def paired_ratio(numerators: Sequence[float], denominators: Sequence[float], among: int = 1) -> Estimate:
    """The geometric mean of the pairs' ratios, with a t interval on their logarithms.

    For one that was picked `among` several for its size, the interval is wide enough to hold for them all.
    """
    logs = np.log(np.divide(numerators, denominators))
    n = len(logs)
    if n == 0:
        return Estimate(None, None, None, 0)
    return _on_log_scale(math.exp(logs.mean()), logs.std(ddof=1) / math.sqrt(n) if n > 1 else 0.0, n, among)


def ratio_of_sums(
    numerators: Sequence[float], denominators: Sequence[float], *, independent: float | None = None
) -> Estimate:
    """Total over total, for amounts that are not negative. Each case is one observation, unless they are worth only so
    many `independent` ones.
    """
    n = len(numerators)
    if sum(denominators) == 0:
        return Estimate(None, None, None, n)
    (ratio, error), worth = _ratio_and_error(numerators, denominators), n if independent is None else int(independent)
    log_error = error / ratio * math.sqrt(n / worth) if ratio and worth > 1 else 0.0
    return _on_log_scale(ratio, log_error, worth)._replace(n=n)


def share(parts: Sequence[float], wholes: Sequence[float], *, are_trials: bool = False) -> Estimate:
    """A ratio of sums that lies between 0 and 1, such as accepted over drafted tokens.

    The units of one case are not independent, so this is Wilson's interval at the effective sample size
    (Korn and Graubard, 1998). Where the cases do not vary at all, each counts as one trial. If the units `are_trials`
    that can fail one at a time, each of those counts, as it would if just one had failed.
    """
    n = sum(whole > 0 for whole in wholes)
    if n == 0:
        return Estimate(None, None, None, 0)
    p, error = _ratio_and_error(parts, wholes)
    if n == 1:
        return Estimate(p, None, None, 1)
    for_few_cases = (Z / t_critical(n - 1)) ** 2
    if error > 1e-12:
        trials = p * (1 - p) / error**2 * for_few_cases
    else:
        trials = sum(wholes) * for_few_cases if are_trials else n
    return Estimate(p, *_wilson(p, trials), n)


def proportion(outcomes: Sequence[float], independent: float | None = None) -> Estimate:
    """The share of ones among zeros and ones, with Wilson's interval. They are worth so many `independent` ones."""
    n = len(outcomes)
    if n == 0:
        return Estimate(None, None, None, 0)
    p = sum(outcomes) / n
    return Estimate(p, None, None, n) if independent == 0 else Estimate(p, *_wilson(p, independent or n), n)


def paired_gain(wins: int, losses: int, n: int) -> Estimate:
    """The difference of two proportions on the same n cases (Bonett and Price, 2012)."""
    won, lost = (wins + 1) / (n + 2), (losses + 1) / (n + 2)
    margin = Z * math.sqrt((won + lost - (won - lost) ** 2) / (n + 2))
    return Estimate((wins - losses) / n, max(-1.0, won - lost - margin), min(1.0, won - lost + margin), n)


def sign_test(wins: int, losses: int) -> float:
    """The exact two-sided p-value that wins and losses are equally likely (McNemar's exact test)."""
    return min(1.0, 2 * float(_binomial_cdf(wins + losses, 0.5)[min(wins, losses)]))


def _ratio_and_error(numerators: Sequence[float], denominators: Sequence[float]) -> tuple[float, float]:
    top, bottom = np.asarray(numerators, float), np.asarray(denominators, float)
    ratio, n = float(top.sum() / bottom.sum()), len(top)
    if n < 2:
        return ratio, 0.0
    return ratio, float((top - ratio * bottom).std(ddof=1) / (math.sqrt(n) * bottom.mean()))


def _on_log_scale(value: float, log_error: float, n: int, among: int = 1) -> Estimate:
    if log_error < 1e-12:  # one value, or equal ones: a few of them cannot show that nothing ever varies
        return Estimate(value, None, None, n)
    factor = math.exp(t_critical(n - 1, 1 - (1 - CONFIDENCE) / among) * log_error)
    return Estimate(value, value / factor, value * factor, n)


def _wilson(p: float, n: float) -> tuple[float, float]:
    centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
    margin = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return max(0.0, min(p, centre - margin)), min(1.0, max(p, centre + margin))
