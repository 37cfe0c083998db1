"""From the samples of each request to the results of each load."""

from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from bench.measure.intervals import Estimate, correlation_time, median, percentile, proportion, share
from bench.spec.display import point_label
from bench.spec.events import Caution, conclusion
from bench.spec.suite import Finding
from bench.suites.server_up import gone_at, stayed_up
from bench.suites.throughput.power import summarise_power
from bench.suites.throughput.served.by_turn import results_by_turn
from bench.suites.throughput.served.capacity.results import search_results
from bench.suites.throughput.served.cautions import cautions
from bench.suites.throughput.served.dependence import independent
from bench.suites.throughput.served.loads import LOAD, OUT_OF_TIME, Load, by_load, named
from bench.suites.throughput.served.overload import outcome
from bench.suites.throughput.served.profiles import is_overloaded
from bench.suites.throughput.served.rates import mean_open, per_second
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.slo import within_limits
from bench.suites.throughput.served.validity import validity_results
from storage.records import Check, Params, Result, Sample

TAILS = (95, 99)
UNKNOWN = Estimate(None, None, None, 0)
_TOO_SHORT = "the run was too short to show that the server keeps up"


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    loads = by_load(samples)
    unfinished = next((sample.params for sample in samples if sample.arm == OUT_OF_TIME), None)
    yield stayed_up(samples)
    if not gone_at(samples):
        yield _in_time(unfinished)
    if settings.is_search:
        yield from _of_searches(settings, loads)
        return
    measured = [load for load in loads if not is_overloaded(settings, load)]
    for load in loads:
        if is_overloaded(settings, load):  # the requests that got through would flatter the server
            yield from _shares(settings, load)
        else:
            yield from load_results(settings, load)
            yield from validity_results(load)
            yield from results_by_turn(load)
            yield from summarise_power(load.whole, LOAD, load.point, load.point)
    yield from cautions(settings, measured)
    for sweep in () if settings.trace else _by_sweep(settings, loads):
        if settings.limits() or is_overloaded(settings, sweep[-1]):
            yield from _highest_load(settings, sweep, gone_at(samples) or unfinished)


def _in_time(unfinished: Params | None) -> Check:
    if unfinished is None:
        return Check("in_time", True, "The run had time for all of its loads.")
    return Check(
        "in_time",
        False,
        f"The run's time ran out at {point_label(named(unfinished))}. The loads before it keep their results. Raise "
        "timeout_s, or start earlier in the server's hours.",
    )


def _of_searches(settings: Settings, loads: list[Load]) -> Iterator[Finding]:
    relevant: list[Load] = []  # a client that lags only far above the capacity has not disturbed the search
    for search in _by_sweep(settings, loads):
        found = list(search_results(settings, search))
        yield from found
        highest = next(each.value for each in found if isinstance(each, Result)) or np.inf
        relevant += (load for load in search if float(load.point[settings.axis]) <= 2 * highest + 1)
    yield from cautions(settings, [load for load in relevant if not is_overloaded(settings, load)])


def _by_sweep(settings: Settings, loads: list[Load]) -> list[list[Load]]:
    sweeps: dict[str, list[Load]] = {}
    for load in loads:
        sweeps.setdefault(point_label(settings.sweep_of(load.point)), []).append(load)
    return list(sweeps.values())


def _is_too_much(settings: Settings, load: Load) -> bool:
    return is_overloaded(settings, load) or outcome(load) == "fell behind"


def load_results(settings: Settings, load: Load) -> Iterator[Result]:
    """The results of a load in which few enough requests failed."""
    point, requests, limits = load.point, load.requests, settings.limits()
    tokens = [0 if request["failed"] else request.get("output_tokens", np.nan) for request in requests]
    speed = UNKNOWN if np.isnan(tokens).any() else per_second(load, tokens)
    yield speed.result("output_tokens_per_s", point)
    found = outcome(load)
    for latency in _latencies(load):  # while a queue grows, they depend on how many requests are sent
        yield UNKNOWN.result(latency.metric, point) if found == "fell behind" else latency
    if "rate" in point:
        yield Result(
            "kept_up", {"kept up": 1.0, "fell behind": 0.0}.get(found), n=int(found != "unclear"), params=point
        )
    if load.has_arrivals:
        yield per_second(load, [1 - request["failed"] for request in requests]).result("requests_per_s", point)
    if limits:
        good = within_limits(load, limits)
        is_unknown = good is None or found == "fell behind"
        yield (UNKNOWN if is_unknown else per_second(load, good or [])).result("goodput_per_s", {**point, **limits})
    yield from _shares(settings, load)
    yield Result("mean_concurrency", mean_open(load), n=len(requests), params=point)
    for name in ("prompt_tokens", "output_tokens"):
        counts = load.each(name)
        yield Result(
            f"mean_{name}", fmean(counts) if len(counts) == len(load.succeeded) else None, n=len(counts), params=point
        )
    known = [r for r in load.succeeded if {"cached_tokens", "prompt_tokens"} <= r.keys()]
    yield share([r["cached_tokens"] for r in known], [r["prompt_tokens"] for r in known]).result("cached_rate", point)
    yield Result("client_lag_ms", load.overall("client_lag_ms"), n=1, params=point)


def _latencies(load: Load) -> Iterator[Result]:
    def middle(values: list[float]) -> Estimate:
        return median(values, independent(load, values))

    point = load.point
    yield middle([1000 / tpot for tpot in load.each("tpot_ms")]).result("user_tokens_per_s", point)
    by_request = {name: load.each(f"{name}_ms") for name in ("ttft", "tpot", "e2e")}
    by_request["chunk_gap"] = [fmean(load.gaps[case]) for case in load.by_case if case in load.gaps]
    if load.has_arrivals or load.waited():
        by_request |= {f"scheduled_{name}": load.from_arrival(f"{name}_ms") for name in ("ttft", "e2e")}
    for name, own in by_request.items():
        worth = independent(load, own)  # a request's gaps count as one observation
        values = [gap for gaps in load.gaps.values() for gap in gaps] if name == "chunk_gap" else own
        yield median(values, worth).result(f"{name}_ms", point)
        yield from (percentile(values, tail, worth).result(f"{name}_p{tail}_ms", point) for tail in TAILS)
    if (answers := load.each("first_answer_ms")) != by_request["ttft"]:
        yield middle(answers if len(answers) == len(load.succeeded) else []).result("first_answer_ms", point)


def _shares(settings: Settings, load: Load) -> Iterator[Result]:
    if limits := settings.limits():
        good, is_measured = within_limits(load, limits), not is_overloaded(settings, load)
        if good is None or (is_measured and outcome(load) == "fell behind"):
            within = UNKNOWN
        else:
            within = proportion(good, independent(load, good) if is_measured else 0)
        yield within.result("within_limits_rate", {**load.point, **limits})
    failed = [request["failed"] for request in load.requests]
    yield proportion(failed, len(failed) / correlation_time(failed)).result("error_rate", load.point)


def _highest_load(settings: Settings, sweep: list[Load], gone: Params | None) -> Iterator[Finding]:
    """`gone` is where the run ended early, if it did."""
    axis, limits, others = settings.axis, settings.limits(), settings.sweep_of(sweep[0].point)
    params = {**others, **limits, "min_within_limits": settings.min_within_limits}
    highest, ending = None, None
    for load in sweep:  # lightest first
        if within_limits(load, limits) is None and not _is_too_much(settings, load):
            yield Result(f"highest_{axis}", None, n=0, params=params)
            at = point_label(load.point)
            yield Caution(f"The highest {axis} is unknown, since max_tpot_ms needs the time per token at {at}.")
            return
        if ending := _miss(settings, load, gone):
            ending = f"At {axis} {load.point[axis]:g}, {ending}."
            break
        highest = float(load.point[axis])
    yield Result(f"highest_{axis}", highest, n=len(sweep), params=params)
    at = f" at {point_label(others)}" if others else ""
    if highest is None:
        verdict = "is not shown to meet the limits" if _TOO_SHORT in str(ending) else "misses the limits"
        yield Caution(f"Even {axis} {sweep[0].point[axis]} {verdict if limits else 'is too much'}{at}. {ending}")
    elif ending:
        what = "within the limits" if limits else "that the server took"
        yield conclusion(f"The highest {axis} {what}{at} is {highest:g}. {ending}", **{f"highest_{axis}": highest})
    elif gone is None:
        yield Caution(f"Every {axis} meets the limits{at}, so the server may take more. Extend the sweep.")


def _miss(settings: Settings, load: Load, gone: Params | None) -> str | None:
    """Why the load is too much for the server, if it is."""
    within = fmean(within_limits(load, settings.limits()) or [0])
    if load.point == gone:
        return "the server stopped answering"
    if is_overloaded(settings, load) or (within < settings.min_within_limits and not settings.limits()):
        return f"{load.failures} of {len(load.requests)} requests failed"
    if (found := outcome(load)) == "fell behind":
        return load.why_behind
    if within < settings.min_within_limits:
        return f"{within:.0%} of the requests met the limits"
    return _TOO_SHORT if found == "unclear" else None
