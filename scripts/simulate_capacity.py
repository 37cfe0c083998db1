"""Runs the capacity search on simulated servers, and counts how often it finds their true capacity.

A server's speed varies by `--noise` from one load to the next, and as much again from one request to the next. The
true capacity under an SLO comes from very long loads, at the server's usual speed.
"""

import argparse
import heapq
import math
import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean, median
from typing import Any

import numpy as np

from bench.engines.servers.traffic import START_GAP_SECONDS
from bench.spec.servers import MAX_CONCURRENCY
from bench.spec.settings import AUTO, parse_settings
from bench.suites.throughput.served.brake import Brake
from bench.suites.throughput.served.capacity.arrivals import typical_arrivals
from bench.suites.throughput.served.capacity.estimate import Capacity, capacity_of
from bench.suites.throughput.served.capacity.search import Search
from bench.suites.throughput.served.loads import LOAD, Load, RequestSamples
from bench.suites.throughput.served.profiles import poisson_arrivals
from bench.suites.throughput.served.settings import HIGHEST_RATE, Settings
from bench.suites.throughput.served.slo import shares_of_limits
from storage.records import Params, Sample

TOKENS = 21
PREFILL = 0.1  # the share of a reply's time that passes before its first token
LONG_RUN, LONGEST_RUN = 20_000, 400_000  # requests. The first leaves a rate up to 3% off, and the second under 1%.


@dataclass(frozen=True)
class Server:
    """It works on up to `slots` requests at once, and the others wait their turn."""

    slots: int
    reply_s: float  # of a request that is alone
    slowdown: float = 1.0  # with all slots in use
    spread: float = 0.0  # of the logarithm of a request's work

    @property
    def top_rate(self) -> float:
        return self.slots / self.slowdown / self.reply_s

    def serve(self, point: Params, noise: float, rng: random.Random, brake: Brake | None = None) -> Load:
        load = Load(point)
        for number, request in sorted(self.requests(point, noise, rng, brake)):
            load.by_case[str(number)] = request
        for name, share in {"ttft_ms": PREFILL, "tpot_ms": (1 - PREFILL) / (TOKENS - 1)}.items():
            ms = 1000 * share * self.reply_s
            load.whole += (Sample("all", LOAD, f"{when}_{name}", ms) for when in ("warm_up", "idle"))
        load.whole.append(Sample("all", LOAD, "piled_up", bool(brake and brake.has_piled_up)))
        return load

    def requests(
        self, point: Params, noise: float, rng: random.Random, brake: Brake | None = None
    ) -> Iterator[tuple[int, RequestSamples]]:
        count, users, spread = int(point["requests"]), int(point.get("concurrency", 0)), math.hypot(self.spread, noise)
        starts = [user * min(START_GAP_SECONDS, 1 / users) for user in range(users)]
        if not starts and brake:
            starts = typical_arrivals(count, float(point["rate"]), 0.95, rng.getrandbits(32))
        due = deque(starts or poisson_arrivals(count, float(point["rate"]), rng))
        waiting, running = deque[tuple[int, float]](), list[tuple[float, int, float, float]]()
        now, work, sent = 0.0, 0.0, 0  # `work` is what each running request has had done since the start
        while due or running:
            pace = self.reply_s * (1 + (self.slowdown - 1) * max(0, len(running) - 1) / max(1, self.slots - 1))
            next_end = now + (running[0][0] - work) * pace if running else math.inf
            then = min(next_end, due[0] if due else math.inf)
            now, work = then, work + (then - now) / pace
            if then == next_end:
                _, number, arrived, begun = heapq.heappop(running)
                request = _request(arrived, begun + PREFILL * (now - begun), now)
                yield number, request
                if brake:
                    brake.end(now, request)
                if users:
                    due.append(max(now, due[-1]) if due else now)
            elif sent == count or (brake and brake.is_on()):
                due.clear()
            else:
                waiting.append((sent := sent + 1, due.popleft()))
                if brake:
                    brake.arrived(now)
            while waiting and len(running) < self.slots:
                heapq.heappush(running, (work + rng.lognormvariate(-(spread**2) / 2, spread), *waiting.popleft(), now))


def _request(sent: float, first: float, ended: float) -> RequestSamples:
    return {
        **{"failed": 0, "wait_ms": 0, "output_tokens": TOKENS, "chunks": TOKENS, "sent_s": sent, "ended_s": ended},
        **{"ttft_ms": 1000 * (first - sent), "e2e_ms": 1000 * (ended - sent)},
        "tpot_ms": 1000 * (ended - first) / (TOKENS - 1),
    }


ONE, FOUR, VARIED = Server(1, 0.1), Server(4, 0.4), Server(8, 0.5, spread=0.3)
MANY, BATCHING, SHARING = Server(48, 1.0), Server(64, 0.5, slowdown=3), Server(512, 0.05, slowdown=43)
SLOW = Server(4, 4.0)
CASES: list[tuple[str, Server, str, dict[str, Any]]] = [
    ("1 slot", ONE, "rate", {"max_ttft_ms": 500}),
    ("4 slots", FOUR, "rate", {"max_ttft_ms": 500}),
    ("8 slots, uneven requests", VARIED, "rate", {"max_e2e_ms": 1500}),
    ("48 slots", MANY, "rate", {"max_ttft_ms": 300}),
    ("batches of 64", BATCHING, "rate", {"max_tpot_ms": 45}),
    ("batches of 64", BATCHING, "rate", {"max_ttft_ms": 2000}),
    ("4 slots, 1 request/s", SLOW, "rate", {"max_ttft_ms": 5000}),
    ("1 slot", ONE, "rate", {}),
    ("8 slots, uneven requests", VARIED, "rate", {}),
    ("batches of 64", BATCHING, "rate", {}),
    ("4 slots, 1 request/s", SLOW, "rate", {}),
    ("4 slots", FOUR, "concurrency", {"max_ttft_ms": 100}),
    ("8 slots, uneven requests", VARIED, "concurrency", {"max_e2e_ms": 2500}),
    ("48 slots", MANY, "concurrency", {"max_ttft_ms": 300}),
    ("batches of 64", BATCHING, "concurrency", {"max_tpot_ms": 50}),
    ("batches of 512", SHARING, "concurrency", {"max_e2e_ms": 1000}),
    ("4 slots", FOUR, "concurrency", {}),
    ("48 slots", MANY, "concurrency", {}),
    ("batches of 64", BATCHING, "concurrency", {}),
]


def settings_for(axis: str, **others: Any) -> Settings:
    return parse_settings(Settings, {"url": "localhost", axis: AUTO, **others})


def true_capacity(server: Server, settings: Settings, noise: float) -> float:
    if not (limits := settings.limits()):
        return server.top_rate if settings.rate else server.slots

    def strain(load: float, count: int) -> float:
        """The logarithm of the tail latency over its limit."""
        requests = server.requests({settings.axis: load, "requests": count}, noise, random.Random(0))
        shares = [max(shares_of_limits(request, limits).values()) for _, request in requests]
        return math.log(np.quantile(shares, settings.min_within_limits, method="inverted_cdf"))

    low, high = (0.0, server.top_rate) if settings.rate else (0, 1024)
    while high - low > (0.01 * high if settings.rate else 1):
        middle = (low + high) / 2 if settings.rate else (low + high) // 2
        count = LONG_RUN if settings.rate else max(LONG_RUN // 5, 20 * int(middle))
        low, high = (middle, high) if strain(middle, count) <= 0 else (low, middle)
    if not settings.rate:
        return low
    step = min(0.03 * low, (server.top_rate - low) / 2)
    below, above = (strain(low + each, LONGEST_RUN) for each in (-step, step))
    return low - step + 2 * step * below / (below - above)


def search(
    server: Server, settings: Settings, noise: float, rng: random.Random, start: float | None = None
) -> tuple[Capacity | None, list[Load]]:
    profile = Search(settings, {}, HIGHEST_RATE if settings.rate else MAX_CONCURRENCY, server.reply_s, start)
    loads: list[Load] = []
    while point := profile.next_point(loads[-1] if loads else None):
        now = replace(server, reply_s=server.reply_s * rng.lognormvariate(0, noise))
        loads.append(now.serve(point, noise, rng, Brake(settings, int(point["requests"]), server.reply_s)))
    return capacity_of(settings, profile.trials), loads


def _tally(searches: list[tuple[Capacity | None, list[Load]]], truth: float) -> str:
    found = [each for each, _ in searches if each]
    close = sum(abs(each.value / truth - 1) <= 0.05 for each in found) / len(searches)
    covered = sum(each.low <= truth <= each.high for each in found) / len(searches)
    seconds = median(sum(max(load.each("ended_s")) for load in loads) for _, loads in searches)
    bias, counts = fmean(each.value / truth - 1 for each in found), [len(loads) for _, loads in searches]
    return f"{close:4.0%} {bias:+6.1%} {covered:4.0%} {fmean(counts):4.1f} {max(counts):2} {seconds:4.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=30, help="for each row")
    parser.add_argument("--noise", type=float, default=0.03)
    parser.add_argument("--rows", type=int, nargs="*", default=range(len(CASES)))
    given = parser.parse_args()
    print("Cold, then from the capacity that it found: within 5%, bias, interval holds, mean and most loads, seconds")
    for row in given.rows:
        (name, server, axis, limits), rng = CASES[row], random.Random(f"{given.seed} {row}")
        settings = settings_for(axis, **limits)
        truth = true_capacity(server, settings, given.noise)
        cold = [search(server, settings, given.noise, rng) for _ in range(given.runs)]
        warm = [search(server, settings, given.noise, rng, found.value if found else None) for found, _ in cold]
        slo = " ".join(f"{limit}={value}" for limit, value in limits.items())
        print(f"{row:2} {name:25}{axis:12}{slo:17}{truth:6.3g} | {_tally(cold, truth)} | {_tally(warm, truth)}")


if __name__ == "__main__":
    main()
