"""From the trials of a search to the capacity that they show. Where the search started plays no part in it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean

from bench.suites.throughput.served.capacity.edge import Belief, Evidence, locate
from bench.suites.throughput.served.capacity.trial import LONG_ENOUGH, PLATEAU, Trial
from bench.suites.throughput.served.settings import Settings

# The standard error of the load that a trial stands for, times the root of its number of requests. Arrivals bunch.
ARRIVALS_ERROR, USERS_ERROR, SERVED_ERROR = 0.5, 0.1, 0.3
UNEVEN_ERROR = 2.0  # the same for each unit of unevenness, since long replies bunch too
DOUBTFUL_ERROR = 0.2  # of a load that was too short to fill the server
EMPTY_START = 0.04  # each load starts with an empty queue, which near saturation flatters a rate by up to this share
NEARLY_ALL = 0.9  # of the top throughput
NEARLY_SATURATED = 0.95
WELL_APART = 1.5  # two loads must differ by this factor to show that throughput has stopped growing
QUEUEING = 0.85  # the server has a queue when under this share of the users are being served


@dataclass(frozen=True)
class Capacity:
    value: float
    low: float
    high: float
    belief: Belief
    width: float  # half of the part of the interval that more loads could narrow, as a share of the value


def capacity_of(settings: Settings, trials: Sequence[Trial]) -> Capacity | None:
    """None until the trials have been on both sides of the edge."""
    evidence = evidence_of(settings, trials)
    floors, ceilings = ([each.load for each in evidence if each.edge_is != side] for side in ("below", "above"))
    if not floors or not ceilings:
        return None
    belief = locate(evidence)
    low, value, high = (belief.quantile(share) for share in (0.025, 0.5, 0.975))
    if settings.rate:
        optimism = EMPTY_START if settings.limits() else 0
        return Capacity(value, low * (1 - optimism), high, belief, (high - low) / 2 / value)
    if max(floors) < min(ceilings):  # a number of users that always held is no worse than that
        value = min(max(value, max(floors)), math.ceil(min(ceilings)) - 1)
    value, low, high = (max(1, math.floor(each)) for each in (value, low, high))
    low, high = min(low, value), max(high, value)
    return Capacity(value, low, high, belief, (high - low) / 2 / value)


def evidence_of(settings: Settings, trials: Sequence[Trial]) -> list[Evidence]:
    if settings.rate:
        repeated = {index for index, (one, other) in enumerate(pairwise(trials)) if one.load == other.load}
        kept = [each for index, each in enumerate(trials) if each.was_full or index not in repeated]
        is_at_saturation = not settings.limits() or _holds_until_saturated(kept)
        found = [_of_arrivals(each, is_at_saturation) for each in kept]
        if not is_at_saturation:
            return found
        return [replace(each, load=_with_room_for_bursts(settings, kept, each.load)) for each in found]
    if not settings.limits() and (top := plateau(trials)):
        return _of_throughput(trials, top)
    return [_verdict(trial, USERS_ERROR) for trial in trials]


def _verdict(trial: Trial, error: float) -> Evidence:
    return Evidence(trial.load, "below" if trial.gave_way else "above", error / math.sqrt(trial.requests), trial.strain)


def _holds_until_saturated(trials: Sequence[Trial]) -> bool:
    """Whether the limits are so loose that they still hold, with room to spare, when the server is nearly saturated."""
    tops = [each.served for each in trials if each.is_saturated and each.was_full and each.served]
    near = [each for each in trials if tops and not each.is_saturated and each.load >= NEARLY_SATURATED * fmean(tops)]
    return bool(near) and all(not each.gave_way for each in near) and min(each.strain or 0 for each in near) < 0.5


def _with_room_for_bursts(settings: Settings, trials: Sequence[Trial], top_rate: float) -> float:
    """The rate at which a server that can serve `top_rate` keeps its waits within the limits in the long run.

    So near saturation, a queue takes far longer than a load to reach its usual length. By Kingman's bound for Poisson
    arrivals, a wait is over w with a chance of exp(-decay w) at most, at the rate decay / (exp(decay / top_rate) - 1).
    """
    room_s = min(
        (
            limit / 1000 * (1 - min(each.strains.get(name, 1) for each in trials))
            for name, limit in settings.limits().items()
            if name != "max_tpot_ms"
        ),
        default=math.inf,
    )
    decay = -math.log(1 - min(settings.min_within_limits, 0.99)) / room_s
    share = min(decay / top_rate, 1)  # the bound is of no use for a load far below saturation
    return top_rate * share / math.expm1(share) if share else top_rate


def _of_arrivals(trial: Trial, is_at_saturation: bool) -> Evidence:
    if not trial.was_full:
        return Evidence(trial.load, "below", DOUBTFUL_ERROR)
    uneven = UNEVEN_ERROR * trial.unevenness
    if trial.is_saturated and trial.served:  # no limit holds above the rate that the server then served
        error = math.hypot(math.hypot(SERVED_ERROR, uneven) / math.sqrt(trial.requests), 0.01)
        return Evidence(min(trial.served, trial.load), "at" if is_at_saturation else "below", error, is_firm=True)
    found = _verdict(trial, math.hypot(ARRIVALS_ERROR, uneven))
    if trial.gave_way:
        return found
    if trial.requests < LONG_ENOUGH * (trial.reply_s or 0) * trial.load:
        found = replace(found, error=max(found.error, DOUBTFUL_ERROR))
    return replace(found, load=trial.served or trial.load, strain=None if is_at_saturation else found.strain)


def plateau(trials: Sequence[Trial]) -> list[Trial]:
    """The trials at which more users had stopped adding throughput, if any show that."""
    held = [each for each in trials if not each.gave_way]
    for trial in sorted(held, key=lambda each: each.load):
        heavier = [each for each in held if each.load >= WELL_APART * trial.load]
        if heavier and (trial.served or 0) >= NEARLY_ALL * max(_served([each]) for each in heavier):
            return [each for each in held if each.load >= trial.load]
    # The lighter loads may all be far below the edge. Then two that kept the same number of users at work show it.
    queued = [each for each in held if (each.at_work or 0) < QUEUEING * each.load]
    return queued if len({each.load for each in queued}) > 1 and _slots(queued) else []


def _served(trials: Sequence[Trial]) -> float:
    return fmean(each.served or 0 for each in trials)


def _slots(trials: Sequence[Trial]) -> list[float]:
    """The users at work in each trial that had a queue, if those agree: the server takes that many at once."""
    found = [each.at_work for each in trials if each.at_work and each.at_work < QUEUEING * each.load]
    return found if found and min(found) >= QUEUEING * max(found) else []


def _of_throughput(trials: Sequence[Trial], top: Sequence[Trial]) -> list[Evidence]:
    """Half a user is added, since the capacity is rounded down."""
    slots, most = _slots(top), _served(top)
    if slots and min(each.load for each in top) > fmean(slots) / WELL_APART:
        # Users who get tokens are counted. Those whose prompts are being read are inferred, which is less sure.
        inferred = max(0, 1 - most * fmean(each.reply_s or 0 for each in top) / fmean(slots))
        return [Evidence(each + 0.5, "at", 0.01 + inferred / 4) for each in slots]
    # Where throughput grows in proportion, it gets nearly all the way at that share of the users that it takes.
    strains = [(each, _served([each]) / (NEARLY_ALL * most)) for each in trials]
    fewest = [Evidence(1, "above")] if any(each.load == 1 for each in top) else []  # there are no fewer users
    return fewest + [
        Evidence(each.load / NEARLY_ALL + 0.5, "below" if each.gave_way or strain >= 1 else "above", 0.02, strain)
        for each, strain in strains
    ]


def first_to_give_way(settings: Settings, trials: Sequence[Trial]) -> str | None:
    """What gave way at the lightest load that missed."""
    if not settings.rate and not settings.limits() and plateau(trials):
        return PLATEAU
    missed = [each for each in trials if each.gave_way]
    return min(missed, key=lambda each: each.load).gave_way if missed else None
