"""The model of a timing's run-to-run noise, from which the evidence for every step comes.

A value is its level, plus an offset in the runs that a second mode takes, plus noise with heavy tails. A share of that
noise may linger: the runs of one night have it in common, and it fades over the following nights.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import scipy  # it loads `special` at the first use, which a short history never reaches
from numpy.typing import NDArray

Array = NDArray[np.float64]

DF = 5.0  # of the noise's t distribution
OUTLIER = 1e-3  # the least density, as a share of the peak's: however far off a spike is, it is one odd run
TWO_MODES = 0.02  # the prior chance of a second mode
STEP_SIGMAS = 3.0  # the scale of the Cauchy prior on a step, and on the second mode's offset
LEAST_STEP_PRIOR = -4.0  # a logarithm. A large step is no rarity, even one of just the size of an earlier spike.
LINGERING = np.array([0.0, 0.5, 0.8, 0.95])  # shares of the variance, and their prior chances
LINGERING_PRIOR = np.array([0.55, 0.15, 0.15, 0.15])
MEMORY = 0.7  # the correlation of the lingering noise from one night to the next
CLIP_SIGMAS = 4.0
ROUNDS = 8  # of expectation and maximisation


@dataclass(frozen=True)
class Difference:
    value: float
    error: float
    df: float

    def p(self) -> float:
        """One-sided, in its own direction."""
        return float(scipy.special.stdtr(self.df, -abs(self.value) / self.error))

    def interval(self, alpha: float = 0.05) -> tuple[float, float]:
        half = -float(scipy.special.stdtrit(self.df, alpha / 2)) * self.error
        return self.value - half, self.value + half


@dataclass(frozen=True)
class Fit:
    """Successive levels, and the noise that they share."""

    sizes: tuple[int, ...]  # how many values each level has
    levels: Array  # in the more common mode
    offset: float  # of the other mode
    share: float  # of the runs that are in the other mode
    sigma: float
    scores: Array  # each value's distance from its mode, in sigmas
    floor: float  # the least sigma
    log_evidence: float  # the marginal likelihood by Laplace's method, so a level or a mode must earn its place

    def log_density(self, residuals: Array) -> Array:
        """Up to a constant."""
        main, other = _kernel(residuals / self.sigma), _kernel((residuals - self.offset) / self.sigma)
        return np.log((1 - self.share) * main + self.share * other + OUTLIER)

    def step(self, level: int, nights: Sequence[int]) -> Difference:
        """From the level before to this one. The error allows for as much lingering as the scores make likely."""
        whitening = _whitening(tuple(night - nights[0] for night in nights))  # [lingering, value, value]
        design = whitening @ _design(self.sizes)
        covariances = np.linalg.inv(design.mT @ design)
        white = whitening @ self.scores.clip(-CLIP_SIGMAS, CLIP_SIGMAS)[:, None]
        squares = (white - design @ (covariances @ (design.mT @ white)))[:, :, 0] ** 2
        df, least = max(1, len(nights) - len(self.sizes)), (self.floor / self.sigma) ** 2
        variances = squares.mean(1, keepdims=True) + least
        for _ in range(3):
            variances = _variance(squares, 1 / (DF + squares / variances), len(nights) / df).clip(least)
        likelihoods = np.log(_kernel(np.sqrt(squares / variances)) * whitening.diagonal(0, 1, 2)).sum(1)
        likelihoods += (np.linalg.slogdet(covariances)[1] - df * np.log(variances[:, 0])) / 2
        contrast = np.diff(np.eye(len(self.sizes)), axis=0)[level - 1]
        chances = LINGERING_PRIOR * np.exp(likelihoods - likelihoods.max())
        variance = np.average(variances[:, 0] * (covariances @ contrast @ contrast), weights=chances)
        return Difference(float(contrast @ self.levels), self.sigma * math.sqrt(variance), df)


def fit(values: Array, sizes: tuple[int, ...], floor: float) -> Fit:
    """The best of several starts, which are fitted side by side."""
    n, design = len(values), _design(sizes)
    levels, offsets = _starts(values, sizes)  # [start, level], [start, 1]
    has_mode = offsets != 0
    shares, residuals = 0.3 * has_mode, values - levels @ design.T
    sigmas = 1.5 * np.sort(np.minimum(abs(residuals), abs(residuals - offsets)))[:, n // 2, None] + floor
    inflation = n / np.maximum(1, n - len(sizes) - 2 * has_mode)
    for _ in range(ROUNDS):
        main, other = (1 + ((residuals - mode) / sigmas) ** 2 / DF for mode in (0, offsets))
        in_other = shares / (shares + (1 - shares) * (other / main) ** ((DF + 1) / 2))
        main, other = (1 - in_other) / main, in_other / other  # each value's weight in each mode
        shares = has_mode * (in_other.sum(1, keepdims=True) + 0.5) / (n + 1)
        offsets = (other * residuals).sum(1, keepdims=True) / (other.sum(1, keepdims=True) + 1e-300)
        levels = levels + (main * residuals + other * (residuals - offsets)) @ design / ((main + other) @ design)
        residuals = values - levels @ design.T
        squares = (main * residuals**2 + other * (residuals - offsets) ** 2) / (main + other)
        sigmas = np.sqrt(_variance(squares, main + other, inflation)).clip(floor)
    main, other = (1 - shares) * _kernel(residuals / sigmas), shares * _kernel((residuals - offsets) / sigmas)
    evidence = np.log(main + other + OUTLIER).sum(1) - (n - 1) * np.log(sigmas[:, 0])
    evidence += np.log(2 * np.pi / np.array(sizes)).sum() / 2
    evidence += _log_prior(np.diff(levels) / sigmas).clip(LEAST_STEP_PRIOR).sum(1)
    evidence += (has_mode * (math.log(TWO_MODES * 2 * math.pi / n) + _log_prior(offsets / sigmas)))[:, 0]
    best = int(evidence.round(6).argmax())  # rounded, so that among equal fits the choice does not depend on the unit
    found, offset, share, sigma = levels[best], *(float(each[best, 0]) for each in (offsets, shares, sigmas))
    scores = (residuals[best] - offset * (other[best] > main[best])) / sigma
    if share > 0.5:
        found, offset, share = found + offset, -offset, 1 - share
    return Fit(sizes, found, offset, share, sigma, scores, floor, float(evidence[best]))


def _starts(values: Array, sizes: tuple[int, ...]) -> tuple[Array, Array]:
    """One mode; then a common and a rare second mode above the levels, and the same below them."""
    groups = [np.sort(each) for each in np.split(values, np.cumsum(sizes)[:-1])]
    cuts = [(each, (len(each) - 1) // 2, len(each) // 5) for each in groups]
    middle, low, high = np.array([((g[mid] + g[-1 - mid]) / 2, g[cut], g[-1 - cut]) for g, mid, cut in cuts]).T
    if len(values) < len(sizes) + 5:
        return middle[None], np.zeros((1, 1))
    above, below, cut = np.sort(values - low.repeat(sizes)), np.sort(values - high.repeat(sizes)), len(values) // 8
    return np.array([middle, low, low, high, high]), np.array([[0, above[-1 - cut], above[-2], below[cut], below[1]]]).T


@lru_cache(maxsize=32)
def _whitening(nights: tuple[int, ...]) -> Array:
    """For each lingering share, the matrix that makes the noise independent."""
    shares = LINGERING[:, None, None]
    correlations = shares * MEMORY ** abs(np.subtract.outer(nights, nights)) + (1 - shares) * np.eye(len(nights))
    return np.asarray(np.linalg.inv(np.linalg.cholesky(correlations)), float)


def _design(sizes: tuple[int, ...]) -> Array:
    return np.eye(len(sizes)).repeat(sizes, axis=0)  # [value, level]


def _variance(squares: Array, weights: Array, inflation: Array | float) -> Array:
    return np.asarray(inflation * (weights * squares).sum(1, keepdims=True) / weights.sum(1, keepdims=True))


def _kernel(scores: Array) -> Array:
    return (1 + scores**2 / DF) ** (-(DF + 1) / 2)


def _log_prior(scores: Array) -> Array:
    return np.log(STEP_SIGMAS / np.pi / (STEP_SIGMAS**2 + scores**2))
