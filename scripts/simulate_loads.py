"""Sends simulated loads through the throughput suite's summary, and counts how often it is right.

`arrivals` and `users` count how often an interval is given, and how often it then holds the true value, which comes
from one very long run. `overload` counts how often a load is said to have made the server fall behind.
"""

import argparse
import heapq
import random
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from bench.suites.throughput.served.loads import LOAD, Load
from bench.suites.throughput.served.overload import outcome
from bench.suites.throughput.served.profiles import poisson_arrivals
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.summary import load_results
from storage.records import Params, Sample

TOKENS = 21
PREFILL = 0.1  # the share of a reply's time that passes before its first token
LONG_RUN = 100_000
METRICS = {
    "medians": ("ttft_ms", "tpot_ms", "e2e_ms"),
    "p95": ("ttft_p95_ms", "tpot_p95_ms", "e2e_p95_ms"),
    "rates": ("output_tokens_per_s", "goodput_per_s", "within_limits_rate"),
}

Times = tuple[float, float, float]  # the seconds at which a request was sent, got its first token, and ended


@dataclass(frozen=True)
class Queue:
    """Serves so many requests at once, each in about a second, and makes the rest wait their turn."""

    capacity: int
    spread: float | None  # of the logarithm of that time; None makes it exponential

    def serve(self, arrivals: list[float], rng: random.Random) -> Iterator[Times]:
        free = [0.0] * self.capacity
        for sent in arrivals:
            seconds = rng.lognormvariate(-(self.spread**2) / 2, self.spread) if self.spread else rng.expovariate(1)
            begun = max(sent, free[0])
            heapq.heapreplace(free, begun + seconds)
            yield sent, begun + PREFILL * seconds, begun + seconds


@dataclass(frozen=True)
class Batching:
    """Makes one token for each running request in a step, and a step takes longer the more there are."""

    slots: int
    slowdown: float  # of a step with all slots in use, over a step for one request

    @property
    def capacity(self) -> float:
        return self.slots / self.slowdown

    def serve(self, arrivals: list[float], rng: random.Random) -> Iterator[Times]:
        waiting, running, now, step = deque(arrivals), deque[tuple[float, float, int]](), 0.0, 0
        while waiting or running:
            now, new = now if running else max(now, waiting[0]), list[float]()
            while waiting and waiting[0] <= now and len(running) + len(new) < self.slots:
                new.append(waiting.popleft())
            fullness = (len(running) + len(new) - 1) / (self.slots - 1)
            now += (1 + (self.slowdown - 1) * fullness) / TOKENS * rng.uniform(0.9, 1.1)
            running += ((sent, now, step + TOKENS - 1) for sent in new)
            while running and running[0][2] == step:
                yield *running.popleft()[:2], now
            step += 1


SERVERS: dict[str, Queue | Batching] = {
    "one slot, exponential times": Queue(1, None),
    "one slot, even times": Queue(1, 0.1),
    "4 slots": Queue(4, 0.3),
    "batches of up to 32": Batching(32, 3),
}


def arriving(server: Queue | Batching, utilisation: float, count: int, rng: random.Random) -> Load:
    rate = utilisation * server.capacity
    load = _load({"rate": rate}, server.serve(poisson_arrivals(count, rate, rng), rng))
    (unloaded,) = _load({}, server.serve([0.0], rng)).requests
    load.whole += (Sample("all", LOAD, f"warm_up_{name}", unloaded[name]) for name in ("ttft_ms", "tpot_ms"))
    return load


def in_step(users: int, memory: float, count: int, rng: random.Random) -> Load:
    """Users whose requests are batched together. Each batch keeps that share of the last one's slowness."""

    def times() -> Iterator[Times]:
        now, slowness = 0.0, rng.gauss()
        for _ in range(count // users):
            slowness = memory * slowness + (1 - memory**2) ** 0.5 * rng.gauss()
            seconds = float(np.exp(0.1 * slowness))
            for _ in range(users):
                yield now, now + PREFILL * seconds * rng.uniform(0.99, 1.01), now + seconds
            now += seconds

    return _load({"concurrency": users}, times())


def _load(point: Params, times: Iterator[Times]) -> Load:
    load = Load(point)
    for number, (sent, first, ended) in enumerate(times):
        load.by_case[str(number)] = {
            **{"failed": 0, "wait_ms": 0, "output_tokens": TOKENS, "sent_s": sent, "ended_s": ended},
            **{"ttft_ms": 1000 * (first - sent), "e2e_ms": 1000 * (ended - sent), "chunks": TOKENS},
            "tpot_ms": 1000 * (ended - first) / (TOKENS - 1),
        }
    return load


def coverage(make: Callable[[int], Load], counts: list[int], runs: int, long_run: int = LONG_RUN) -> list[np.ndarray]:
    """For each count of requests, and each kind of metric: intervals that were possible, given, and right."""
    long = make(long_run)
    settings = Settings(url="u", requests=long_run, max_e2e_ms=float(np.percentile(long.each("e2e_ms"), 80)))
    seconds = long.requests[-1]["ended_s"]
    within = sum(each <= settings.max_e2e_ms for each in long.each("e2e_ms"))
    truth = {name: float(np.percentile(long.each(name), 50)) for name in METRICS["medians"]}
    truth |= {name: float(np.percentile(long.each(name.replace("_p95", "")), 95)) for name in METRICS["p95"]}
    truth |= dict(
        zip(METRICS["rates"], (TOKENS * long_run / seconds, within / seconds, within / long_run), strict=True)
    )
    tallies = [np.zeros((len(METRICS), 3)) for _ in counts]
    for count, tally in zip(counts, tallies, strict=True):
        for _ in range(runs):
            found = {each.metric: each for each in load_results(settings, make(count))}
            for row, names in zip(tally, METRICS.values(), strict=True):
                for name in names:
                    low, high = found[name].ci_low, found[name].ci_high
                    row += (1, 0, 0) if low is None or high is None else (1, 1, low <= truth[name] <= high)
    return tallies


def share_behind(server: Queue | Batching, utilisation: float, count: int, runs: int, rng: random.Random) -> float:
    return sum(outcome(arriving(server, utilisation, count, rng)) == "fell behind" for _ in range(runs)) / runs


def _print_coverage(name: str, make: Callable[[int], Load], counts: list[int], runs: int) -> None:
    for count, tally in zip(counts, coverage(make, counts, runs), strict=True):
        cells = (
            f"{given / asked:4.0%} given, {right:4.0f}/{given:<4.0f} {right / given if given else 1:4.0%}"
            for asked, given, right in tally
        )
        print(f"{name:38}{count:6} | {' | '.join(cells)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("arrivals", "users", "overload"))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=100, help="for each row")
    given = parser.parse_args()
    rng = random.Random(given.seed)
    if given.what == "overload":
        loads = (0.3, 0.5, 0.7, 0.9, 1.1, 1.3, 1.5, 2, 4)
        print(f"{'utilisation':34}", *(f"{each:6}" for each in loads))
        for name, server in SERVERS.items():
            for count in (20, 100, 1000):
                shares = (share_behind(server, each, count, given.runs, rng) for each in loads)
                print(f"{name:28}{count:6}", *(f"{each:6.1%}" for each in shares), flush=True)
        return
    print(f"{'load':36}requests | {' | '.join(f'{name:26}' for name in METRICS)}")
    for name, server in SERVERS.items() if given.what == "arrivals" else ():
        for utilisation in (0.3, 0.5, 0.7, 0.9):
            default = Settings(url="u", rate=(1,)).requests_at({"rate": utilisation * server.capacity})
            make = partial(arriving, server, utilisation, rng=rng)
            _print_coverage(f"{name} at {utilisation}", make, [default, 400, 2000], given.runs)
    for users, memory in product((1, 4, 32), (0, 0.5)) if given.what == "users" else ():
        default = Settings(url="u").requests_at({"concurrency": users})
        make = partial(in_step, users, memory, rng=rng)
        _print_coverage(f"{users} in step, memory {memory}", make, [default, 416, 2016], given.runs)


if __name__ == "__main__":
    main()
