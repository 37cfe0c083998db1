"""Whether the server kept up with the arrivals of one load."""

import math
from statistics import median
from typing import Literal

import numpy as np

from bench.suites.throughput.served.loads import Load

# Growth is in seconds of latency for each second of arrivals: at 0.1, the load is 10% over the server's capacity.
LEAST_GROWTH = 0.02
DOUBTFUL_GROWTH = 0.1  # even where it may be chance, this much does not show that the server keeps up
CHANCE_GROWTH = 1.5  # over the root of the number of requests: what a queue that is nearly full reaches by chance
SHORTEST_SPAN, LONG_SPAN = 1 / 3, 2  # of arrivals, in replies. Anything shorter than the first is a burst.
MOST_SLOWDOWN = 1.5  # up to which a load has left the server room to spare
SWAMPED = 4  # times as long as in the warm-up

Outcome = Literal["kept up", "fell behind", "unclear"]


def outcome(load: Load) -> Outcome:
    """A server falls behind when its queue grows. Users who wait for their replies cannot make it grow. A trace
    is the same finite work each time, so its latencies stand whatever its bursts do to the queue.

    To show that it keeps up takes many replies that end while others still arrive. A shorter run will do if the server
    showed no strain: no request waited long, and the pace was near that of the warm-up.
    """
    if "rate" not in load.point:
        return "kept up"
    if load.overall("piled_up"):  # it was given up for that
        return "fell behind"
    span, tokens = span_in_replies(load), _later_tokens(load)
    grown = growth(load)
    if grown > max(LEAST_GROWTH, CHANCE_GROWTH / math.sqrt(len(load.succeeded))):
        return "fell behind"
    first, pace = load.overall("warm_up_ttft_ms"), load.overall("warm_up_tpot_ms")
    # A server that works on all requests at once shows no trend: they pile up, and then all end late together.
    if first and span < LONG_SPAN and median(_latencies_ms(load, tokens)) > SWAMPED * (first + tokens * _pace(load)):
        return "fell behind"
    if grown > DOUBTFUL_GROWTH or _is_short_for_its_sessions(load):
        return "unclear"
    if span >= LONG_SPAN and len(load.succeeded) >= 6:
        return "kept up"
    waits, paces = load.from_arrival("ttft_ms"), load.each("tpot_ms")
    has_queued = max(waits) > 3 * min(waits) + min(load.each("e2e_ms")) / 4
    has_slowed = pace and paces and median(paces) > MOST_SLOWDOWN * pace
    return "unclear" if span < SHORTEST_SPAN or has_queued or has_slowed else "kept up"


def _is_short_for_its_sessions(load: Load) -> bool:
    """The rate is reached only once later turns come beside first ones. So arrivals must last twice a session."""
    session_s = 2 * float(np.mean(load.each("in_session_s") or [0]))
    return len(load.requests) / float(load.point["rate"]) < 2 * session_s


def growth(load: Load) -> float:
    """By how much latency grew, in seconds for each second of arrivals. It is 0 unless the latency rose markedly."""
    return max(_growth(load, 0, 2), _growth(load, _later_tokens(load), MOST_SLOWDOWN))


def span_in_replies(load: Load) -> float:
    """How many times as long as a reply the arrivals lasted."""
    arrival_ms = 1000 * len(load.requests) / float(load.point["rate"])
    return arrival_ms / max(median(load.each("e2e_ms")), 1e-9)


def _later_tokens(load: Load) -> float:
    return median(load.each("output_tokens") or [1]) - 1


def _pace(load: Load) -> float:
    """The time per token without load, or under it if the warm-up did not tell."""
    return load.overall("warm_up_tpot_ms") or median(load.each("tpot_ms") or [0])


def _latencies_ms(load: Load, later_tokens: float) -> list[float]:
    """From arrival to that many tokens after the first. Equal numbers of tokens keep replies' lengths out of it."""
    return [r["wait_ms"] + r["ttft_ms"] + later_tokens * r.get("tpot_ms", 0) for r in load.succeeded]


def _growth(load: Load, later_tokens: float, factor: float) -> float:
    """The growth from the first third of the run to the last, or 0 unless latency rose by that factor."""
    count = len(load.succeeded)
    if (third := count // 3) < 2:
        return 0.0
    latencies = _latencies_ms(load, later_tokens)
    early, late = np.median(latencies[:third]), np.median(latencies[-third:])
    # By the stated rate, since the arrivals' own bunching is part of the chance.
    between_ms = 1000 * (1 - third / count) * len(load.requests) / float(load.point["rate"])
    return float(late - early) / between_ms if late > factor * early else 0.0
