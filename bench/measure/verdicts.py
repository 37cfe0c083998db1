"""When paired tests decide, and how many cases they need."""

import math
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance

from bench.measure.intervals import CONFIDENCE

POWER = 0.8


def holm(p_values: Sequence[float]) -> list[bool]:
    """Which tests decide, if all of them together may err no more often than one (Holm, 1979)."""
    decides = [False] * len(p_values)
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        if p_values[index] > (1 - CONFIDENCE) / (len(p_values) - rank):
            break
        decides[index] = True
    return decides


def cases_needed(gain: float, discordant: float, among: float = 1) -> int:
    """The cases that the sign test needs to find a true gain four times in five. `discordant` are won or lost.

    The usual normal approximation, with a continuity correction since the test is exact.
    """
    z, z_power = (NormalDist().inv_cdf(p) for p in (1 - (1 - CONFIDENCE) / among / 2, POWER))
    spread = z * math.sqrt(discordant) + z_power * math.sqrt(discordant - gain**2)
    return math.ceil((spread / gain) ** 2 + 1 / gain)


def cases_for_verdict(worsenings: Sequence[float], margin: float, alpha: float) -> int | None:
    """The cases that would settle a comparison four times in five, if these changes of single cases are typical.

    It is settled when the sign test finds the difference, or when the interval rules out a worsening by `margin`.
    """
    n, room, needed = len(worsenings), margin - fmean(worsenings), list[int]()
    worse, better = sum(each > 0 for each in worsenings), sum(each < 0 for each in worsenings)
    if worse != better:
        needed.append(cases_needed(abs(worse - better) / n, (worse + better) / n, (1 - CONFIDENCE) / alpha))
    if room > 0:
        z, z_power = (NormalDist().inv_cdf(p) for p in (1 - alpha / 2, POWER))
        size, variance = n, pvariance(worsenings)
        # The interval counts one more case each way.
        while z * math.sqrt(variance * size + 2) / size + z_power * math.sqrt(variance / size) >= room:
            size = math.ceil(1.02 * size)
        needed.append(size)
    return min(needed, default=None)


def roughly(number: int) -> str:
    """An estimated count, to two digits."""
    return f"{float(f'{number:.2g}'):,.0f}"
