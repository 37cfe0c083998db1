"""The JSONL of SGLang's serving benchmark, which is read as vLLM's is. It records no time, so it needs `--date`. It has
an `error_rate` only with `--output-details`. With speculative decoding or a `stream_interval`, its ITL is not the gap
between chunks, and is left out.

Of `server_info`, the model's path, `tp_size`, `dp_size` and `pp_size` define the series. The version, dtype,
quantisation and a few more are kept as facts. For data sets other than `random`, mean lengths count as for vLLM.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from bench.importers.results import vllm
from bench.importers.results.fields import plain
from bench.importers.results.measurement import Measurement, Reading
from bench.importers.results.record import figure, list_at, number_at, object_at
from bench.spec.errors import at

_NO_SETTING = re.compile(r"server_info|concurrency|accept_length|slo_attainment\w*|cache_report|cached_tokens\w*")
# All that is kept of server_info, which also has the server's keys and its live counters.
_GPU_COUNTS = ("tp_size", "dp_size", "pp_size")  # other hardware is another series
_FACTS = (
    "version",
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "attention_backend",
    "speculative_algorithm",
    "context_length",
    "chunked_prefill_size",
    "max_running_requests",
    "disable_radix_cache",
    "disable_cuda_graph",
    "enable_torch_compile",
)


def recognises(record: Mapping[str, Any]) -> bool:
    return vllm.recognises(record) and any(
        name in record for name in ("total_output_tokens_retokenized", "median_e2e_latency_ms")
    )


def from_json(records: Iterable[tuple[str, Mapping[str, Any]]], reading: Reading) -> Iterator[Measurement]:
    for place, record in records:
        with at(place):
            yield _run(record, reading)


def _run(record: Mapping[str, Any], reading: Reading) -> Measurement:
    server = object_at(record, "server_info")
    workers = list_at(server, "decode", dict) or list_at(server, "internal_states", dict)  # behind a router
    server = next(iter(workers), {}) | server
    own = {name.replace("e2e_latency", "e2el"): v for name, v in record.items() if not _NO_SETTING.fullmatch(name)}
    own["model_id"] = server.get("model_path") or server.get("served_model_name") or record.get("model_id")
    own |= {name: server[name] for name in _GPU_COUNTS if figure(server.get(name)) not in (None, 1)}
    if outcomes := list_at(record, "errors"):  # one a request, with --output-details. Nothing else counts failures.
        own["failed"] = len(outcomes) - int(number_at(record, "completed"))
    if record.get("request_rate") == "trace":
        own["arrivals"] = "trace"
    is_random = str(record.get("dataset_name")).startswith("random")
    if not is_random:  # some releases write these for every data set
        own = {name: value for name, value in own.items() if not name.startswith("random_")}
    run = vllm.read_run(own, reading, "sglang", states_lengths=is_random and "random_input_len" in own)
    if figure(record.get("accept_length")) or figure(server.get("stream_interval")) not in (None, 1):
        # With several tokens in a chunk, its ITL is the gap divided among them.
        run.results = [each for each in run.results if not each.metric.startswith("chunk_gap")]
    facts = {f"server_{name}": plain(server[name]) for name in _FACTS if server.get(name) is not None}
    return replace(run, fields=replace(run.fields, facts=run.fields.facts | facts))
