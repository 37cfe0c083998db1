"""guidellm's JSON report. Its `inter_token_latency_ms`, which weighs requests by their tokens, is `tpot_ms`. Its own
TPOT includes the first token, and is left out. `request_latency` is `e2e_ms`. `error_rate` counts `errored` requests,
not `incomplete` ones. A sweep picks new rates each time, so its steps are matched by their number.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bench.importers.results.fields import flattened, plain, sorted_out, without
from bench.importers.results.measurement import Measurement, Reading, judged_by_failures, latencies, totals
from bench.importers.results.record import figure, list_at, number_at, object_at
from bench.spec.errors import at
from bench.suites.throughput.served.summary import TAILS
from storage.records import Params

# Ours, and the milliseconds in its unit.
_LATENCIES = {
    "time_to_first_token_ms": ("ttft", 1),
    "inter_token_latency_ms": ("tpot", 1),
    "request_latency": ("e2e", 1000),
}
_MEANS = {
    "output_tokens_per_s": "output_tokens_per_second",
    "requests_per_s": "requests_per_second",
    "mean_prompt_tokens": "prompt_token_count",
    "mean_output_tokens": "output_token_count",
    "mean_concurrency": "request_concurrency",
}
# The loads, which are parameters; what was measured; and how the tool itself was to behave.
_NO_SETTING = re.compile(
    r"(outputs?|output_(dir|path|formats)|metrics|strategy|strategy_index|rate|sample_requests|data_num_workers)(\..*)?|"
    r"(.*\.)?(type_|api_routes\..*|.*_path|timeout.*|num_workers|follow_redirects|validate_backend|verify)|"
    r"profile\.(rate|streams|measured_.*|completed_strategies.*|strategy_types?|(synchronous|throughput|async)_rates?)"
)
_MODEL = ("backend.model", "backend_kwargs.model", "model", "worker.backend_model")
_TARGET = ("backend.target", "backend_kwargs.target", "target", "worker.backend_target")
_SWEPT = "A sweep chooses its rates anew each time, so the latencies of one step are at other rates from run to run."


def recognises(record: Mapping[str, Any]) -> bool:
    found = record.get("benchmarks")
    return isinstance(found, list) and any(isinstance(each, dict) and "metrics" in each for each in found)


def from_json(records: Iterable[tuple[str, Mapping[str, Any]]], reading: Reading) -> Iterator[Measurement]:
    """Each load is a run of its own, since it has its own time and may have failed alone."""
    for _, report in records:
        for index, benchmark in enumerate(list_at(report, "benchmarks", dict)):
            with at(f"benchmark {index + 1}"):
                yield _run(report, benchmark, index, reading)


def _run(report: Mapping[str, Any], benchmark: Mapping[str, Any], index: int, reading: Reading) -> Measurement:
    own, metrics = object_at(benchmark, "config") or object_at(benchmark, "args"), object_at(benchmark, "metrics")
    oldest = {**own, "worker": benchmark.get("worker"), "request_loader": benchmark.get("request_loader")}
    given = object_at(report, "config", "spec") or object_at(report, "args") or oldest
    named = dict(flattened({"backend": own.get("backend")})) | {k: v for k, v in flattened(given) if v}
    strategy = object_at(own, "strategy")
    is_sweep = "sweep" in (named.get(name) for name in ("profile", "profile.kind", "profile.type_"))
    point = _point(strategy, index if is_sweep else None)
    counts = object_at(metrics, "request_totals") or object_at(benchmark, "request_totals")
    done, failed = int(number_at(counts, "successful")), int(number_at(counts, "errored"))
    figures = {ours: object_at(metrics, theirs, "successful").get("mean") for ours, theirs in _MEANS.items()}
    figures["offered_rate"] = strategy.get("rate") if "sweep_step" in point else None
    results = list(totals(figures, done, failed, point))
    for theirs, (ours, scale) in _LATENCIES.items():
        summary = object_at(metrics, theirs, "successful")
        found = {50: summary.get("median")} | {p: object_at(summary, "percentiles").get(f"p{p}") for p in TAILS}
        results += latencies(
            ours, {p: scale * v for p, each in found.items() if (v := figure(each)) is not None}, done, point
        )
    fields = {name: value for name, value in without(given, _NO_SETTING).items() if name not in (*_MODEL, *_TARGET)}
    for name, places in {"model": _MODEL, "url": _TARGET}.items():
        fields[name] = next(filter(None, map(named.get, places)), None)
    fields |= {"sweep_size": named.get("rate")} if is_sweep else {}
    fields |= {"engine": "openai", "guidellm_version": object_at(report, "metadata").get("guidellm_version")}
    run = Measurement(reading.when(benchmark.get("start_time")), sorted_out(fields, lists_all=True), results)
    run.seconds, run.warnings = figure(benchmark.get("duration")), [_SWEPT] if "sweep_step" in point else []
    return judged_by_failures(run, done, failed)


def _point(strategy: Mapping[str, Any], step: int | None) -> Params:
    match strategy.get("type_") or strategy.get("kind"):
        case "synchronous":
            return {"concurrency": 1}
        case "concurrent":
            return {"concurrency": int(number_at(strategy, "streams"))}
        case "constant" | "poisson" if step is not None:
            return {"sweep_step": step + 1}
        case "constant" | "poisson" as arrivals:
            return {"rate": plain(number_at(strategy, "rate")), "arrivals": arrivals}
        case kind:
            return {"load": str(kind or "unknown")} | (
                {"concurrency": int(number_at(strategy, "max_concurrency"))} if strategy.get("max_concurrency") else {}
            )
