"""AIPerf's `profile_export_aiperf.json`. Its `inter_token_latency` is `tpot_ms`, `inter_chunk_latency` is
`chunk_gap_ms`, and `request_latency` is `e2e_ms`. Its CSV and its file of requests have no settings, and are skipped.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bench.importers.results.fields import flattened, plain, sorted_out, without
from bench.importers.results.measurement import Measurement, Reading, judged_by_failures, latencies, totals
from bench.importers.results.record import figure, list_at, object_at
from bench.importers.results.units import factor
from bench.spec.errors import InputError, at
from bench.suites.throughput.served.summary import TAILS
from storage.records import Params

_LATENCIES = {
    "time_to_first_token": "ttft",
    "ttft": "ttft",
    "inter_token_latency": "tpot",
    "inter_chunk_latency": "chunk_gap",
    "request_latency": "e2e",
}
_MEANS = {
    "output_tokens_per_s": "output_token_throughput",
    "requests_per_s": "request_throughput",
    "goodput_per_s": "goodput",
    "mean_prompt_tokens": "input_sequence_length",
    "mean_output_tokens": "output_sequence_length",
}
_NO_SETTING = re.compile(r"(output|artifacts|gpu_telemetry.*|server_metrics.*|otel|mlflow|runtime|logging)(\..*)?")
_NAMED = {
    "model": ("endpoint.model_names", "models.items.name"),
    "url": ("endpoint.url", "endpoint.urls"),
    "concurrency": ("loadgen.concurrency", "phases.concurrency"),
    "rate": ("loadgen.request_rate", "phases.rate"),
}


def recognises(record: Mapping[str, Any]) -> bool:
    return "input_config" in record and any(key in record for key in ("records", "request_count", "error_summary"))


def from_json(records: Iterable[tuple[str, Mapping[str, Any]]], reading: Reading) -> Iterator[Measurement]:
    for place, record in records:
        with at(place):
            yield read_run(record, reading)


def read_run(record: Mapping[str, Any], reading: Reading, *, counts_requests: bool = True) -> Measurement:
    """`counts_requests`: a count that the file lacks is 0, and not unknown."""
    metrics, config = object_at(record, "records") or record, object_at(record, "input_config")

    def of(name: str, statistic: str = "avg") -> float | None:
        return figure(object_at(metrics, name).get(statistic))

    if phases := list_at(config, "phases", dict):
        config["phases"] = [
            each for each in phases if not each.get("exclude_from_results") and each.get("name") != "warmup"
        ]
    fields = without(config, _NO_SETTING)
    named = {
        name: next(filter(None, [fields.pop(each, None) for each in places]), None) for name, places in _NAMED.items()
    }
    point: Params = {name: plain(value) for name in ("concurrency", "rate") if (value := named.pop(name))}
    done, failed = (
        int(of(name) or 0) if counts_requests or name in metrics else None
        for name in ("request_count", "error_request_count")
    )
    figures = {ours: of(theirs) for ours, theirs in _MEANS.items()}
    results = list(
        totals(figures | {"user_tokens_per_s": of("output_token_throughput_per_user", "p50")}, done, failed, point)
    )
    for theirs, ours in _LATENCIES.items():
        if of(theirs) is not None:
            if not (scale := factor(unit := str(metrics[theirs].get("unit")), "ms")):
                raise InputError(f"{theirs} is in {unit!r}, which is no unit of time that is known here.")
            found = {p: scale * value for p in (50, *TAILS) if (value := of(theirs, f"p{p}")) is not None}
            results += latencies(
                ours, found, int(of(theirs, "count") or 0) or (None if ours == "chunk_gap" else done), point
            )
    given = sorted_out(fields | named | {"engine": "openai", "aiperf_version": record.get("aiperf_version")})
    if watched := {str(value) for name, value in flattened(record.get("telemetry_data")) if name.endswith(".gpu_name")}:
        given.facts["watched_gpus"] = ", ".join(sorted(watched))  # which need not be the server's
    started_at = reading.when(of("min_request_timestamp") or record.get("start_time"))  # the second has no zone
    run = Measurement(started_at, given, results, seconds=of("benchmark_duration"))
    if record.get("was_cancelled"):
        run.results, run.error = [], "It was cancelled before its end."
        return run
    return judged_by_failures(run, done, failed)
