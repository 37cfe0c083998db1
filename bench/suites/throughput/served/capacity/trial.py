"""What one load of a search showed."""

import math
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from bench.suites.throughput.served.loads import Load
from bench.suites.throughput.served.overload import SWAMPED, growth, outcome, span_in_replies
from bench.suites.throughput.served.rates import queued_ms, while_all_send, while_queued
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.slo import shares_of_limits, within_limits

# What can give way, beside each limit of the SLO.
ERRORS, QUEUE, CAP, PLATEAU = "errors", "queue", "cap", "plateau"
LONG_ENOUGH = 8  # replies, for batches to reach their size


@dataclass(frozen=True)
class Trial:
    load: float  # users, or requests a second
    requests: int
    strains: dict[str, float]  # by limit: the latency that must be within it, over the limit. Also for ERRORS.
    strain: float | None  # the same for all limits together: over 1 is a miss
    gave_way: str | None  # None if the load held
    is_judged: bool = True  # false if max_tpot_ms needs a time per token that is unknown
    served: float | None = None  # requests a second. If a queue grew, all that the server can do.
    speed: float | None = None  # output tokens a second
    at_work: float | None = None  # the users who were not waiting in the server's queue
    reply_s: float | None = None  # from the first token to the last
    was_full: bool = True  # false if latency rose without a queue, in a load so short that batches were still filling
    unevenness: float = 0.0  # the standard deviation of the replies' times, over their mean

    @property
    def is_saturated(self) -> bool:
        return self.gave_way in (QUEUE, CAP)


def trial_of(settings: Settings, load: Load) -> Trial:
    size, count, limits = float(load.point[settings.axis]), len(load.requests), settings.limits()
    if not load.succeeded:
        return Trial(size, count, {}, None, ERRORS)
    shares = [shares_of_limits(request, limits) for request in load.succeeded]
    strains = {
        name: _needed(settings, own) for name in limits if (own := [each[name] for each in shares if name in each])
    }
    worst = [max(each.values()) for each in shares if each]
    strain = _needed(settings, worst + [math.inf] * load.failures) if worst else None
    if load.failures:
        allowed = min(1 - settings.min_within_limits, settings.max_error_rate) * count
        strains[ERRORS] = math.sqrt((load.failures + 0.5) / (int(allowed + 1e-9) + 0.5))
        strain = max(strains.values()) if strain in (None, math.inf) else max(strain or 0, strains[ERRORS])
    gave_way = max(strains, key=strains.__getitem__) if strain and strain > 1 else None
    at_work, served = None, None
    if "rate" not in load.point:
        served, at_work = while_all_send(load)
    elif gave_way != ERRORS and outcome(load) == "fell behind":
        gave_way = CAP if load.overall("capped") else QUEUE
        served = while_queued(load)
    else:  # a queue that grows too slowly to be sure of still lowers the rate that was shown to hold
        served = min(size, _arrival_rate(load)) * len(load.succeeded) / count / (1 + growth(load))
        if min(_late_waits_ms(load)) > median(load.each("e2e_ms")) / 20:  # the queue no longer emptied
            served = min(served, while_queued(load) or served)
    tokens = load.each("output_tokens")
    replying_ms = [request["e2e_ms"] - request["ttft_ms"] for request in load.succeeded]
    return Trial(
        size,
        count,
        strains,
        strain,
        gave_way,
        bool(gave_way) or within_limits(load, limits) is not None,
        served,
        served * fmean(tokens) if served and len(tokens) == len(load.succeeded) else None,
        at_work,
        median(replying_ms) / 1000,
        gave_way != QUEUE or _was_full(load),
        float(np.std(replying_ms)) / (fmean(replying_ms) + min(load.each("ttft_ms"))),
    )


def _arrival_rate(load: Load) -> float:
    """Less than the stated rate if the load was so short that many of its sessions' later turns trailed behind it."""
    due = [request["sent_s"] - request["wait_ms"] / 1000 for request in load.requests]
    return (len(due) - 1) / (max(due) - min(due)) if outcome(load) == "unclear" and max(due) > min(due) else math.inf


def _late_waits_ms(load: Load) -> list[float]:
    """In the server's queue, of the last quarter of the requests."""
    return queued_ms(load)[-max(3, len(load.succeeded) // 4) :]


def _was_full(load: Load) -> bool:
    idle_pace, paces = load.overall("idle_tpot_ms"), load.each("tpot_ms")
    is_swamped = bool(idle_pace and paces and median(paces) > SWAMPED * idle_pace)
    return (
        is_swamped
        or median(_late_waits_ms(load)) > median(load.each("e2e_ms")) / 5
        or span_in_replies(load) > LONG_ENOUGH
    )


def _needed(settings: Settings, values: list[float]) -> float:
    """The least value that `min_within_limits` of them do not exceed."""
    return float(np.sort(values)[math.ceil(settings.min_within_limits * len(values) - 1e-9) - 1])
