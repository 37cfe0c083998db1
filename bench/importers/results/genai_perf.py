"""genai-perf's `profile_export_genai_perf.json`, which is read as AIPerf's is. It needs `--date`. It counts no
failures, so there is no `error_rate`.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from bench.importers.results import aiperf
from bench.importers.results.fields import without
from bench.importers.results.measurement import Measurement, Reading
from bench.spec.errors import at

_METRICS = {"num_input_token": "input_sequence_length", "num_output_token": "output_sequence_length"}
# Its first releases list the command's options, and later ones a nested config.
_SETTINGS = {
    "endpoint.model_names": ("model", "model_names"),
    "endpoint.url": ("u", "endpoint.url"),
    "loadgen.concurrency": ("concurrency", "perf_analyzer.stimulus.concurrency"),
    "loadgen.request_rate": ("request_rate", "perf_analyzer.stimulus.request_rate"),
}
_NO_SETTING = re.compile(
    r"formatted_model_name|subcommand|artifact_dir|profile_export_file|generate_plots|(.*\.)?verbose|"
    r"(endpoint\.)?server_metrics_urls?|perf_analyzer\.path|template_filename"
)


def recognises(record: Mapping[str, Any]) -> bool:
    config = record.get("input_config")
    is_its_config = isinstance(config, dict) and bool(
        {"formatted_model_name", "service_kind", "perf_analyzer"} & {*config}
    )
    return is_its_config and "request_latency" in record


def from_json(records: Iterable[tuple[str, Mapping[str, Any]]], reading: Reading) -> Iterator[Measurement]:
    for place, record in records:
        config = without(record["input_config"], _NO_SETTING)
        for name, places in _SETTINGS.items():
            config[name] = next(filter(None, [config.pop(each, None) for each in places]), None)
        own = {_METRICS.get(name, name): value for name, value in record.items()} | {"input_config": config}
        own["goodput"] = record.get("request_goodput")
        with at(place):
            yield aiperf.read_run(own, reading, counts_requests=False)
