"""Made-up files in the layouts of other tools, and a quick way to import them."""

import csv
import io
import json
import tempfile
from datetime import UTC, timedelta
from pathlib import Path

import pyarrow.parquet

from bench.history import imports
from bench.importers.results.known import Workload
from bench.importers.results.measurement import Options
from bench.importers.results.reading import read_results
from bench.regressions import detect
from storage.records import ImportedFile, new_id, now
from storage.transfer import imported
from tests.support.helpers import NO_CONFIG


def nightly_csv(*lines, last=timedelta()):
    """A file in which each line's `values` end `last` ago, and are a day apart. Its other keys are columns."""
    columns = {"benchmark": "nightly", "model": "M", "hardware": "H100", "metric": "output_tokens_per_s"}
    columns |= {"unit": "tokens/s", "concurrency": ""}
    end, text = now() - last - timedelta(minutes=1), io.StringIO()
    writer = csv.DictWriter(text, ["timestamp", *columns, "value"], extrasaction="ignore")
    writer.writeheader()
    for line in lines:
        for age, value in enumerate(reversed(line["values"])):
            writer.writerow(columns | line | {"timestamp": (end - timedelta(days=age)).isoformat(), "value": value})
    return text.getvalue()


def take(db, path, content=None, *, new_series=True, **options):
    """Imports it, finds its changes, and gives the counts with the import's id."""
    if content is not None:
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    (scratch := path.parent / (import_id := new_id(now()))).mkdir()
    known = [Workload(**each) for each in imported.workloads(db)]
    parcel = read_results(path, Options(options.pop("zone", UTC), **options), scratch, known)
    file = ImportedFile(import_id, path.name, parcel.format, import_id, new_series=new_series)
    counts = vars(imports.store(db, parcel.path, file))
    while detect.judge_next(db, NO_CONFIG):
        pass
    return counts | {"id": import_id, "notes": " ".join(parcel.notes)}


def read(content, **options):
    """The results that a file gives, and the notes on it, without a database."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "results")).write_bytes(content if isinstance(content, bytes) else content.encode())
        parcel = read_results(path, Options(UTC, **options), Path(folder))
        rows = pyarrow.parquet.ParquetFile(parcel.path).read().to_pylist()
    return [row | {"params": json.loads(row["params"])} for row in rows if row["record"] == "result"], parcel.notes


def values(db):
    return {row["metric"]: row["value"] for row in db.rows("FROM results")}


def llama(day=1, **more):
    return {
        "build_commit": f"abc{day}",
        "build_number": 100 + day,
        "cpu_info": "Some CPU",
        "gpu_info": "Some GPU",
        "backends": "CUDA",
        "model_filename": "/models/small.gguf",
        "model_type": "llama 1B",
        "n_threads": 8,
        "flash_attn": False,
        "no_host": False,
        "tensor_split": "0.00",
        "n_prompt": 0,
        "n_gen": 128,
        "test_time": f"2026-03-{day:02}T02:00:00Z",
        "avg_ts": 50.25,
        "stddev_ts": 0.5,
    } | more


def vllm(**more):
    return {
        "date": "20260304-020000",
        "backend": "openai",
        "model_id": "org/model",
        "num_prompts": 50,
        "request_rate": "inf",
        "max_concurrency": 8,
        "duration": 10.5,
        "completed": 40,
        "total_input_tokens": 40_000,
        "total_output_tokens": 5120,
        "output_throughput": 500.0,
        "median_ttft_ms": 100.0,
        "p99_ttft_ms": 300.0,
        "median_tpot_ms": 10.0,
        "median_itl_ms": 30.0,
        "median_e2el_ms": 1400.0,
        "spec_decode_acceptance_rate": 60.0,
    } | more


def sglang(server=None, **more):
    info = {"model_path": "org/model", "tp_size": 1, "version": "1.0", "api_key": "a-password", "random_seed": 1}
    return {
        "backend": "sglang",
        "dataset_name": "random",
        "request_rate": float("inf"),
        "max_concurrency": 8,
        "random_input_len": 1000,
        "random_output_len": 128,
        "server_info": info | {"internal_states": [{"last_gen_throughput": 480.5}]} | (server or {}),
        "duration": 10.5,
        "completed": 40,
        "total_input_tokens": 40_000,
        "total_output_tokens": 5120,
        "total_output_tokens_retokenized": 5100,
        "output_throughput": 500.0,
        "median_e2e_latency_ms": 1400.0,
        "median_ttft_ms": 100.0,
        "median_tpot_ms": 10.0,
        "median_itl_ms": 30.0,
        "concurrency": 7.9,
        "accept_length": None,
    } | more


def guidellm(layout):
    def summary(value):
        return {"successful": {"mean": 2 * value, "median": value, "percentiles": {"p95": 3 * value, "p99": 4 * value}}}

    figures = {"request_latency": 1.4, "time_to_first_token_ms": 100, "inter_token_latency_ms": 10}
    metrics = {name: summary(value) for name, value in figures.items()}
    metrics |= {"time_per_output_token_ms": summary(11), "output_tokens_per_second": summary(250)}
    totals = {"request_totals": {"successful": 40, "errored": 10, "incomplete": 3}}
    own, start = {"strategy": {"type_": "concurrent", "streams": 8}}, {"start_time": 1772589600.0}
    if layout == 0:
        worker = {"backend_model": "org/model", "backend_target": "http://host:1"}
        return {"benchmarks": [{"args": own, "worker": worker, "metrics": metrics, **totals, **start}]}
    backend = {"target": "http://me:a-password@host:1", "model": "org/model", "api_key": "a-password"}
    given = {"args": backend | {"rate": [8]}} if layout == 1 else {"config": {"spec": {"backend": backend}}}
    return given | {"benchmarks": [{"config": own, "metrics": metrics | totals, **start}]}


def aiperf(layout):
    def timing(value, unit="ms"):
        return {"unit": unit, "avg": 2 * value, "p50": value, "p95": 3 * value, "p99": 4 * value}

    metrics = {
        "time_to_first_token" if layout else "ttft": timing(100),
        "inter_token_latency": timing(10),
        "request_latency": timing(1.4, "sec"),
        "output_token_throughput": {"avg": 500},
        "request_count": {"avg": 40},
        "error_request_count": {"avg": 10},
    }
    endpoint = {"model_names": ["org/model"], "api_key": "a-password", "headers": [["Authorization", "a-password"]]}
    config = {"endpoint": endpoint, "loadgen": {"concurrency": 8}, "cli_command": "aiperf --api-key a-password"}
    if layout == 2:
        phases = [{"name": "warmup", "exclude_from_results": True, "concurrency": 1}, {"concurrency": 8}]
        config = {"models": {"items": [{"name": "org/model"}]}, "phases": phases}
    return (metrics if layout else {"records": metrics}) | {"input_config": config, "start_time": "2026-03-04T02:00:00"}


def genai_perf(layout):
    metrics = {name: each for name, each in aiperf(1).items() if isinstance(each, dict) and "count" not in name}
    options = {"model": ["org/model"], "formatted_model_name": "org/model", "concurrency": 8, "artifact_dir": "a"}
    nested = {"model_names": ["org/model"], "perf_analyzer": {"stimulus": {"concurrency": 8}}}
    return metrics | ({"input_config": nested, "request_count": {"avg": 40}} if layout else {"input_config": options})
