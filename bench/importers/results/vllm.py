"""The JSON of `vllm bench serve`. Its TTFT, TPOT, ITL and E2EL are `ttft_ms`, `tpot_ms`, `chunk_gap_ms` and `e2e_ms`,
and `output_throughput` is `output_tokens_per_s`. Its TTFT counts an empty first chunk. What `--metadata` adds is a
setting. `steady_state` and probes are left out.

It records no data set, so mean lengths stand in for one: a run joins a series whose prompts are within 15% of its own,
and whose outputs are within 25%. Give different work that is closer than that its own `--benchmark`.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from bench.importers.results.fields import plain, sorted_out
from bench.importers.results.measurement import Measurement, Reading, judged_by_failures, latencies, totals
from bench.importers.results.record import figure, list_at, number_at
from bench.measure.intervals import median
from bench.spec.errors import at
from bench.suites.throughput.served.summary import TAILS
from storage.records import Params, Sample

_LATENCIES = {"ttft": "ttft", "tpot": "tpot", "itl": "chunk_gap", "e2el": "e2e"}
# What vLLM itself writes, in Python or in Rust.
_MEASURED = re.compile(
    r"(mean|median|std|p[\d.]+)_(ttft|tpot|itl|e2el\w*|client_queue_time)_ms|total_(input|output)_tokens|"
    r"(request|input|output|total_token)_throughput|request_goodput:?|max_output_tokens_per_s|"
    r"spec_decode_(\w*accept(ance|ed)\w*|num_drafts|draft_tokens|verified_tokens)|probe_(completed|failed|\w+_ms)|"
    r"duration|completed|failed|failed_requests|rtfx|max_concurrent_requests|rps_change_events|steady_state(\..*)?|"
    r"(in|out)put_lens|(server_)?(ttfts|queue_times)|itls|latencies|start_times|generated_texts|errors"
)
# What other releases and forks may measure. Text under such a name is a setting, which --metadata has added.
_NAMED_LIKE_MEASURED = re.compile(
    r"(mean|median|std|p[\d.]+|spec_decode|probe|diffusion|steady_state)_.*|total_\w*tokens\w*|"
    r".*(throughput|goodput:?|_per_s)|accept_length|concurrency"
)
_BY_NAME = ("date", "model_id", "request_rate", "max_concurrency", "endpoint_type", "backend")


def recognises(record: Mapping[str, Any]) -> bool:
    return "completed" in record and "output_throughput" in record


def from_json(records: Iterable[tuple[str, Mapping[str, Any]]], reading: Reading) -> Iterator[Measurement]:
    for place, record in records:
        with at(place):
            yield read_run(record, reading, "vllm")


def read_run(record: Mapping[str, Any], reading: Reading, tool: str, *, states_lengths: bool = False) -> Measurement:
    """`states_lengths`: its settings say how long the prompts and the outputs are."""
    load = {"concurrency": figure(record.get("max_concurrency")), "rate": figure(record.get("request_rate"))}
    point: Params = {name: plain(value) for name, value in load.items() if value}
    done, asked = int(number_at(record, "completed")), figure(record.get("num_prompts"))
    failed = (
        int(number_at(record, "failed")) if "failed" in record else None if asked is None else max(0, int(asked) - done)
    )
    prompt, output = (
        max(figure(record.get(f"total_{side}_tokens")) or 0, 0) / max(done, 1) for side in ("input", "output")
    )
    accepted = figure(record.get("spec_decode_acceptance_rate"))
    figures = {
        "output_tokens_per_s": record["output_throughput"],
        "requests_per_s": record.get("request_throughput"),
        "goodput_per_s": record.get("request_goodput", record.get("request_goodput:")),
        "mean_prompt_tokens": prompt or None,
        "mean_output_tokens": output or None,
        "acceptance_rate": None if accepted is None else accepted / 100,
    }
    results = list(totals(figures, done, failed, point))
    for theirs, ours in _LATENCIES.items():
        found = {percent: figure(record.get(f"p{percent}_{theirs}_ms")) for percent in (50, *TAILS)}
        found[50] = figure(record.get(f"median_{theirs}_ms", found[50]))
        results += latencies(ours, found, None if theirs == "itl" else done, point)
    waits = [1000 * each for each in map(figure, list_at(record, "ttfts")) if each]  # 0 where it failed
    if len(waits) == done:
        within = median(waits)
        results = [replace(r, ci_low=within.low, ci_high=within.high) if r.metric == "ttft_ms" else r for r in results]
    measured = _measured(record)
    fields = {name: value for name, value in record.items() if name not in _BY_NAME and name not in measured}
    fields |= {"model": record.get("model_id"), "backend": record.get("backend") or record.get("endpoint_type")}
    if not states_lengths:  # runs of other lengths are other work
        fields |= {"about_prompt_tokens": _rounded(prompt, 2), "about_output_tokens": _rounded(output, 1)}
    defaults = {"burstiness": 1, "best_of": 1, "tokenizer_id": record.get("model_id")}
    run = Measurement(reading.when(record.get("date")), sorted_out(fields | {"engine": "openai"}, defaults), results)
    run.fields.measured.extend(measured)
    run.lengths = None if states_lengths else (prompt, output)
    run.seconds, run.commit = figure(record.get("duration")), str(run.fields.facts.pop("commit", ""))
    run.samples = [Sample(f"request-{n}", tool, "ttft_ms", each, point) for n, each in enumerate(waits, 1)]
    return judged_by_failures(run, done, failed)


def _measured(record: Mapping[str, Any]) -> list[str]:
    has_numbers_as_text = isinstance(record["completed"], str)

    def is_metadata(value: object) -> bool:
        return isinstance(value, str) and not (has_numbers_as_text and figure(value) is not None)

    return [
        name
        for name, value in record.items()
        if _MEASURED.fullmatch(name) or (_NAMED_LIKE_MEASURED.fullmatch(name) and not is_metadata(value))
    ]


def _rounded(length: float, steps: int) -> int | None:
    """To one of so many steps in each doubling. This only names a workload: the exact lengths decide what joins it."""
    return round(2 ** (round(steps * math.log2(length)) / steps)) if length > 0 else None
