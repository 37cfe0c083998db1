"""Finds the place of a step in a row of revisions, from noisy runs on a machine whose speed wanders.

A hypothesis is a place for the step, its size, the noise of a run, and how quickly the machine moves. Each follows
the machine's level by a moving average of its own residuals, and is scored by how well it predicts the next run. So
only the differences between runs that are close in time count as evidence.

Values are logarithms, turned so that higher is worse. A step at place k makes the revisions from k on worse. Place 0
stands for no step.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

SIZES = np.geomspace(0.015, 5, 32)
NOISES = np.geomspace(0.004, 0.4, 9)
GAINS = np.array([0.07, 0.25])
USUAL_NOISE = 0.03
NO_STEP = 0.2  # its chance before any run
DEGREES = 4  # of Student's t, so that one spoilt run decides nothing
CLIP = 2.5  # times the noise: how far one run may pull the level
BUILT_IS_ENOUGH = 0.6  # a revision that is built already is preferred, if it tells this much of the best one


class StepSearch:
    def __init__(self, revisions: int, claimed: float | None = None) -> None:
        """`claimed` is the size that the step is thought to have."""
        self._revisions, self._runs = revisions, 0
        self._sizes, self._noises = SIZES[None, :, None, None], NOISES[None, None, :, None]
        by_size = np.ones(len(SIZES)) if not claimed else 0.03 + np.exp(-2 * np.log(SIZES / claimed) ** 2)
        by_place = np.r_[NO_STEP, np.full(revisions - 1, (1 - NO_STEP) / (revisions - 1))]
        by_noise = -0.5 * np.log(self._noises / USUAL_NOISE) ** 2
        # [place, size, noise, gain]
        self._score: Floats = np.log(np.outer(by_place, by_size))[..., None, None] + by_noise + np.zeros(len(GAINS))
        self._level: Floats = np.zeros_like(self._score)
        self._streak: Floats = np.zeros_like(self._score)  # the part of the last residual that was clipped

    def add(self, index: int, value: float) -> None:
        residual = value - self._level
        residual[1 : index + 1] -= self._sizes
        self._runs += 1
        if self._runs == 1:
            self._level = residual
            return
        scale = self._noises * np.sqrt(1 + np.maximum(GAINS, 1 / (self._runs - 1)))
        self._score -= np.log(scale) + (DEGREES + 1) / 2 * np.log1p((residual / scale) ** 2 / DEGREES)
        clipped = np.clip(residual, -CLIP * scale, CLIP * scale)
        # Two runs in a row that are far off on one side mean that the machine has changed its speed.
        excess = residual - clipped
        has_moved = excess * self._streak > 0
        both = np.sign(excess) * np.minimum(np.abs(excess), np.abs(self._streak))
        self._level += np.where(has_moved, 0.7 * (clipped + both), clipped * np.maximum(GAINS, 1 / self._runs))
        self._streak = np.where(has_moved, 0.0, excess)

    def rule_out(self, first: int, last: int) -> None:
        self._score[first : last + 1] -= 1e6

    def chances(self) -> Floats:
        """Of each place."""
        return np.asarray(self._weights().sum(axis=(1, 2, 3)))

    def size(self) -> float:
        """Of the step, if there is one."""
        weights = np.exp(self._score[1:] - self._score[1:].max())
        return float(np.exp((weights * np.log(self._sizes)).sum() / weights.sum()))

    def best_probe(self, usable: Sequence[int], built: Sequence[int]) -> int:
        """The revision about whose next run the hypotheses disagree most."""
        weights, level = self._weights(), self._level - (self._weights() * self._level).sum()
        total = (1, 2, 3)
        shifts = (weights * self._sizes).sum(axis=total)
        squares = (weights * self._sizes * (self._sizes + 2 * level)).sum(axis=total)
        shifts[0] = squares[0] = 0
        variance = (weights * level**2).sum() + np.cumsum(squares) - np.cumsum(shifts) ** 2
        best, ready = (max(each, key=lambda index: variance[index]) for each in (usable, built or usable))
        return ready if variance[ready] >= BUILT_IS_ENOUGH * variance[best] else best

    def _weights(self) -> Floats:
        weights = np.exp(self._score - self._score.max())
        return np.asarray(weights / weights.sum())


def signed_rank_p(differences: Sequence[float]) -> float:
    """The exact chance of signed ranks that lean upwards this much, if each sign were a coin's."""
    values = np.array([each for each in differences if each])
    sizes = np.abs(values)
    # Twice each rank, which is a whole number even where sizes tie.
    ranks = (sizes[:, None] > sizes).sum(axis=1) + (sizes[:, None] >= sizes).sum(axis=1) + 1
    chances = np.ones(1)
    for rank in ranks:
        chances = (np.r_[chances, np.zeros(rank)] + np.r_[np.zeros(rank), chances]) / 2
    return float(chances[int(ranks[values > 0].sum()) :].sum())
