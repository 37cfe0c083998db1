"""From the samples of each request to the results of each load."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from bench.measure.intervals import Estimate, median, percentile, proportion, ratio_of_sums, share
from bench.spec.display import point_label
from bench.spec.events import Caution
from bench.spec.suite import Finding
from bench.suites.throughput.load.cautions import cautions
from bench.suites.throughput.load.loads import LOAD, Load, Request, by_load
from bench.suites.throughput.load.settings import Settings
from bench.suites.throughput.power import summarise_power
from storage.records import Result, Sample

TAILS = (95, 99)
WINDOWS = 6  # a rate's interval comes from its variation between this many parts of the time


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    loads = by_load(samples)
    for load in loads:
        yield from _results(settings, load)
        yield from summarise_power(load.whole, LOAD, load.point, load.point)
    yield from cautions(settings, loads)
    if settings.limits():
        yield from _highest_loads(settings, loads)


def _results(settings: Settings, load: Load) -> Iterator[Result]:
    point, requests, limits = load.point, load.requests, settings.limits()
    yield _per_second(requests, [0 if r["failed"] else r["output_tokens"] for r in requests]).result(
        "output_tokens_per_s", point
    )
    yield median([1000 / tpot for tpot in load.each("tpot_ms")]).result("user_tokens_per_s", point)
    latencies = {name: load.each(f"{name}_ms") for name in ("ttft", "tpot", "e2e")} | {"chunk_gap": load.gaps}
    if "rate" in point or load.waited():
        for name in ("ttft", "e2e"):
            latencies[f"scheduled_{name}"] = [r["wait_ms"] + r[f"{name}_ms"] for r in load.succeeded]
    for name, values in latencies.items():
        yield median(values).result(f"{name}_ms", point)
        yield from (percentile(values, tail).result(f"{name}_p{tail}_ms", point) for tail in TAILS)
    if (answers := load.each("first_answer_ms")) != latencies["ttft"]:
        yield median(answers if len(answers) == len(load.succeeded) else []).result("first_answer_ms", point)
    good = [float(_is_good(request, limits)) for request in requests]
    yield _per_second(requests, good).result("goodput_per_s", {**point, **limits})
    if limits:
        yield proportion(good).result("within_limits_rate", {**point, **limits})
    yield proportion([request["failed"] for request in requests]).result("error_rate", point)
    yield Result("mean_concurrency", load.mean_concurrency(), n=len(requests), params=point)
    for name in ("prompt_tokens", "output_tokens"):
        counts = load.each(name)
        yield Result(f"mean_{name}", fmean(counts) if counts else None, n=len(counts), params=point)
    known = [r for r in load.succeeded if {"cached_tokens", "prompt_tokens"} <= r.keys()]
    yield share([r["cached_tokens"] for r in known], [r["prompt_tokens"] for r in known]).result("cached_rate", point)
    yield Result("client_lag_ms", load.overall("client_lag_ms"), n=1, params=point)


def _is_good(request: Request, limits: dict[str, float]) -> bool:
    if request["failed"]:
        return False
    seen = {f"max_{name}": request["wait_ms"] + request[name] for name in ("ttft_ms", "e2e_ms")}
    # A single token has no time per token, and meets any limit. Several in one chunk cannot be shown to.
    seen["max_tpot_ms"] = request.get("tpot_ms", 0 if request["output_tokens"] == 1 else np.inf)
    return all(seen[name] <= limit for name, limit in limits.items())


def _per_second(requests: list[Request], amounts: list[float]) -> Estimate:
    """Each request's amount is spread over the time that it was open."""
    sent, ended = (np.array([request[name] for request in requests]) for name in ("sent_s", "ended_s"))
    edges = np.linspace(sent.min(), ended.max(), min(WINDOWS, len(requests)) + 1)
    done_by_edge = np.clip((edges[:, None] - sent) / np.maximum(ended - sent, 1e-12), 0, 1) @ np.array(amounts)
    return ratio_of_sums(np.diff(done_by_edge).tolist(), np.diff(edges).tolist())._replace(n=len(requests))


def _highest_loads(settings: Settings, loads: list[Load]) -> Iterator[Finding]:
    axis, limits = "rate" if settings.rate else "concurrency", settings.limits()
    sweeps: dict[tuple[tuple[str, str | float], ...], list[Load]] = {}
    for load in loads:
        sweeps.setdefault(tuple(item for item in load.point.items() if item[0] != axis), []).append(load)
    for others, sweep in sweeps.items():
        highest, at = None, f" at {point_label(dict(others))}" if others else ""
        for load in sweep:  # lightest first
            within = fmean(_is_good(request, limits) for request in load.requests)
            if within < settings.min_within_limits or load.falls_behind():
                break
            highest = float(load.point[axis])
        params = {**dict(others), **limits, "min_within_limits": settings.min_within_limits}
        yield Result(f"highest_{axis}", highest, n=len(sweep), params=params)
        if highest is None:
            yield Caution(f"Even {axis} {sweep[0].point[axis]} misses the limits{at}.")
        elif highest == sweep[-1].point[axis]:
            yield Caution(f"Every {axis} meets the limits{at}, so the server may take more. Extend the sweep.")
