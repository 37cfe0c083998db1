"""From the samples of each request to the results of each load."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median_low

import numpy as np

from bench.measure.intervals import Estimate, median, percentile, proportion, ratio_of_sums, share
from bench.spec.display import number, point_label
from bench.spec.events import Caution
from bench.spec.suite import Finding
from bench.suites.throughput.load.settings import Settings
from bench.suites.throughput.power import summarise_power
from storage.records import Params, Result, Sample

# The arms of the samples: one case for each request, gaps drawn from them all, and the load as a whole.
REQUEST, GAP, LOAD = "request", "gap", "load"
TAILS = (95, 99)
WINDOWS = 6  # a rate's interval comes from its variation between this many parts of the time
LAG_MS = 4.0  # the 2 ms that an idle timer can be late, and 2 ms that we tolerate
LAG_SHARE, BUSY_CLIENT = 0.02, 0.9
BUNDLED = 1.5  # tokens a chunk
TEMPLATE_TOKENS = 16  # what a server may find cached beyond the frame that all prompts have

Request = dict[str, float]


@dataclass
class Load:
    point: Params
    by_case: dict[str, Request] = field(default_factory=dict)
    gaps: list[float] = field(default_factory=list)
    whole: list[Sample] = field(default_factory=list)

    @property
    def requests(self) -> list[Request]:
        return list(self.by_case.values())

    @property
    def succeeded(self) -> list[Request]:
        return [request for request in self.requests if not request["failed"]]

    def each(self, metric: str) -> list[float]:
        return [request[metric] for request in self.succeeded if metric in request]

    def overall(self, metric: str) -> float | None:
        return next((sample.value for sample in self.whole if sample.metric == metric), None)


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    loads: dict[str, Load] = {}
    for sample in samples:
        load = loads.get(key := point_label(sample.params)) or loads.setdefault(key, Load(sample.params))
        if sample.arm == REQUEST:
            load.by_case.setdefault(sample.case_id, {})[sample.metric] = sample.value
        elif sample.arm == GAP:
            load.gaps.append(sample.value)
        else:
            load.whole.append(sample)
    cautions: dict[str, Caution] = {}
    for load in loads.values():
        yield from _results(settings, load)
        yield from summarise_power(load.whole, LOAD, load.point, load.point)
        yield from _client_cautions(load)
        at = f"At {point_label(load.point)}"
        for kind, message in (_token_cautions(settings, load, at) | _load_cautions(load, at)).items():
            cautions.setdefault(kind, Caution(message))  # once, at the first load that has it
    yield from cautions.values()
    if settings.limits():
        yield from _highest_loads(settings, list(loads.values()))


def _results(settings: Settings, load: Load) -> Iterator[Result]:
    point, requests, limits = load.point, load.requests, settings.limits()
    yield _per_second(requests, [0 if r["failed"] else r["output_tokens"] for r in requests]).result(
        "output_tokens_per_s", point
    )
    yield median([1000 / tpot for tpot in load.each("tpot_ms")]).result("user_tokens_per_s", point)
    latencies = {name: load.each(f"{name}_ms") for name in ("ttft", "tpot", "e2e")} | {"chunk_gap": load.gaps}
    if "rate" in point:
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
    yield Result("mean_concurrency", _mean_concurrency(requests), n=len(requests), params=point)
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


def _mean_concurrency(requests: list[Request]) -> float:
    duration = max(r["ended_s"] for r in requests) - min(r["sent_s"] for r in requests)
    return sum(r["ended_s"] - r["sent_s"] for r in requests) / duration


def _client_cautions(load: Load) -> Iterator[Caution]:
    lag, cpu = load.overall("client_lag_ms") or 0, load.overall("client_cpu") or 0
    if cpu > BUSY_CLIENT or lag > max(LAG_MS, LAG_SHARE * median_low(load.each("ttft_ms"))):
        yield Caution(
            f"The client could not keep up at {point_label(load.point)}: it used {cpu:.0%} of a core and ran "
            f"{number(lag)} ms late. These timings are partly its own, and raise no alert. Lower the load, or give "
            "the client a free core.",
            disturbed=True,
        )


def _token_cautions(settings: Settings, load: Load, at: str) -> dict[str, str]:
    """By kind: where the server's work was not the work that was asked for."""
    outputs, prompts, cached = load.each("output_tokens"), load.each("prompt_tokens"), load.each("cached_tokens")
    found = {}
    if any(load.each("estimated")):
        found["estimated"] = (
            "Token counts are estimated: the server sent no usage, so each chunk counted as one token. "
            "If a chunk holds several, speeds read too low."
        )
    elif (bundle := sum(outputs) / sum(load.each("chunks"))) > BUNDLED:
        found["bundled"] = (
            f"{at}, a chunk held {bundle:.1f} tokens. Gaps are between chunks, and if the first one holds several "
            "tokens, time per token reads low."
        )
    if fmean(outputs) < 0.95 * settings.output_tokens:
        found["short"] = (
            f"{at}, replies were short: {number(fmean(outputs))} tokens on average, of {settings.output_tokens} asked "
            f"for. {'The server may not support ignore_eos. ' * settings.ignore_eos}The figures use the real counts."
        )
    wanted = float(load.point.get("prompt_tokens", 0))
    if wanted and not prompts:
        found["uncounted"] = "The server does not count prompt tokens, so the prompts' lengths are estimated."
    elif wanted and abs(fmean(prompts) - wanted) > max(1, 0.01 * wanted):
        found["length"] = (
            f"{at}, the server counted {number(fmean(prompts))} prompt tokens. It cut the prompts, or its tokenizer "
            "splits our words unevenly. Its own counts are stored."
        )
    expected = settings.shared_prefix_tokens + (load.overall("frame_tokens") or 0) + TEMPLATE_TOKENS
    if cached and fmean(cached) > expected:
        found["cached"] = f"{at}, the server took {number(fmean(cached))} tokens of each prompt from its cache."
    if settings.shared_prefix_tokens and cached and not any(cached):
        found["uncached"] = f"{at}, the server reported no cached tokens, although the prompts share a prefix."
    return found


def _load_cautions(load: Load, at: str) -> dict[str, str]:
    """By kind: where the load was not what its name says, or too small."""
    found = {}
    if "rate" in load.point:
        if (wait := fmean(load.each("wait_ms"))) > max(10, 0.1 * fmean(load.each("ttft_ms"))):
            found["waited"] = (
                f"{at}, a request waited {number(wait)} ms on average before it could be sent. Users would see "
                "scheduled_ttft_ms and scheduled_e2e_ms, which include that."
            )
    elif (reached := _mean_concurrency(load.requests)) < 0.7 * float(load.point["concurrency"]):
        found["unreached"] = f"{at}, only {number(reached)} requests were open on average. Raise requests."
    if len(load.succeeded) < 100:
        found["few"] = "Too small for a verdict on tails: p95 needs 20 requests, and p99 100. Raise requests."
    return found


def _highest_loads(settings: Settings, loads: list[Load]) -> Iterator[Finding]:
    axis, limits = "rate" if settings.rate else "concurrency", settings.limits()
    sweeps: dict[tuple[tuple[str, str | float], ...], list[Load]] = {}
    for load in loads:
        sweeps.setdefault(tuple(item for item in load.point.items() if item[0] != axis), []).append(load)
    for others, sweep in sweeps.items():
        highest, at = None, f" at {point_label(dict(others))}" if others else ""
        for load in sweep:  # lightest first
            if fmean(_is_good(request, limits) for request in load.requests) < settings.min_within_limits:
                break
            highest = float(load.point[axis])
        params = {**dict(others), **limits, "min_within_limits": settings.min_within_limits}
        yield Result(f"highest_{axis}", highest, n=len(sweep), params=params)
        if highest is None:
            yield Caution(f"Even {axis} {sweep[0].point[axis]} misses the limits{at}.")
        elif highest == sweep[-1].point[axis]:
            yield Caution(f"Every {axis} meets the limits{at}, so the server may take more. Extend the sweep.")
