"""llama-bench, as JSON, JSONL, CSV or Markdown. `pp` is `prompt_tokens_per_s`, `tg` is `output_tokens_per_s`, and
`pp+tg` is `total_tokens_per_s`. Each is a mean, with an interval if the file has the samples. A run is the consecutive
tests of one setup.

A model is identified by its file's name and size. Markdown names it differently and states no hardware or date, so it
has its own series, and needs `--date`. No field records compile options: give such builds a `--label`, or a
`--benchmark` each.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from pathlib import PureWindowsPath
from statistics import fmean
from typing import Any

from bench.importers.numbers import decimal_mark, parse_number
from bench.importers.results.fields import sorted_out
from bench.importers.results.measurement import Measurement, Reading
from bench.importers.results.record import figure, list_at
from bench.importers.tables import Table
from bench.measure.intervals import mean
from bench.spec.errors import InputError, at
from storage.records import Params, Result, Sample

KEYS = ("avg_ts", "n_prompt", "n_gen")
NEW_RUN_AFTER = timedelta(hours=6)  # between two tests' starts
_FLAGS = {
    "cuda": "CUDA",
    "opencl": "OpenCL",
    "vulkan": "Vulkan",
    "kompute": "Kompute",
    "metal": "Metal",
    "sycl": "SYCL",
}
_MEASURED = re.compile(
    r"(avg|stddev|samples)_.*|test_time|n_(prompt|gen|depth)|[cg]pu_info|build_commit|gpu_blas|blas|rpc"
)
# Of settings that builds have added, the values with which they change nothing. For any other that is 0.
_DEFAULTS = {
    "cpu_mask": "0x0",
    "poll": 50,
    "devices": "auto",
    "split_mode": "layer",
    "n_ubatch": 512,
    "type_k": "f16",
    "type_v": "f16",
    "repack": 1,
    "use_mmap": 1,
    "n_gpu_layers": None,
    "flash_attn": 0,
}
# Markdown's short names.
_COLUMNS = {
    "backend": "backends",
    "ngl": "n_gpu_layers",
    "threads": "n_threads",
    "sm": "split_mode",
    "nkvo": "no_kv_offload",
    "fa": "flash_attn",
    "mmap": "use_mmap",
    "dio": "use_direct_io",
    "embd": "embeddings",
    "nopo": "no_op_offload",
    "noh": "no_host",
    "dev": "devices",
    "ts": "tensor_split",
    "ot": "tensor_buft_overrides",
}
_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: ?@ ?d(\d{1,9}))?")
_BUILD = re.compile(r"\W*build: (\w+) \((\d{1,9})\)")
_HEADER = re.compile(r"^[ \t]*+\|?[ \t]*+model\s*\|(?>.*\|\s*test\s*\|).*t/s", re.IGNORECASE | re.MULTILINE)

Record = tuple[str, Mapping[str, Any]]  # its place in the file, and its fields


def recognises(record: Mapping[str, Any]) -> bool:
    return all(key in record for key in KEYS)


def is_markdown(text: str) -> bool:
    return bool(_HEADER.search(text))


def from_json(records: Iterable[Record], reading: Reading) -> Iterator[Measurement]:
    """Tests join the last run of their setup, until one is repeated."""
    open_runs: dict[str, tuple[Measurement, Measurement]] = {}  # with its last test
    for place, record in records:
        with at(place):
            test = _test(record, reading)
        key = json.dumps([test.fields.settings, test.hardware, test.commit], sort_keys=True)
        run, last = open_runs.get(key, (None, test))
        is_repeat = run and any(
            (r.metric, r.params) == (test.results[0].metric, test.results[0].params) for r in run.results
        )
        if run and not is_repeat and abs(test.started_at - last.started_at) <= NEW_RUN_AFTER:
            run.results += test.results
            run.samples += test.samples
            run.started_at = min(run.started_at, test.started_at)
        else:
            yield from [run] if run else []
            run = test
        open_runs[key] = run, test
    yield from (run for run, _ in open_runs.values())


def from_csv(table: Table, reading: Reading) -> Iterator[Measurement]:
    rows = []
    for line, cells in table.rows():
        if len(cells) == 1:  # a line of its log
            continue
        if len(cells) < len(table.header):
            raise InputError(
                f"line {line} has {len(cells)} cells and the header {len(table.header)}, so which is which cannot be "
                "told. Import llama-bench's output as it wrote it."
            )
        rows.append((f"line {line}", dict(zip(table.header, cells, strict=False))))
    speeds = (row.get(name, "") for _, row in rows for name in ("avg_ts", "stddev_ts"))
    mark = decimal_mark(speeds, table.delimiter, reading.options.decimal)
    reading.dates.settle_order(row.get("test_time", "") for _, row in rows)
    for place, row in rows:
        with at(place):
            for name, text in row.items():
                if name == "avg_ts" or (name != "test_time" and re.fullmatch(r"-?\d+([.,]\d+)+", text)):
                    row[name] = str(parse_number(text, mark if name == "avg_ts" or mark in text else "."))
    return from_json(rows, reading)


def from_markdown(text: str, reading: Reading) -> Iterator[Measurement]:
    """The line `build:` stands below the tables that it is about."""
    records: list[tuple[str, dict[str, Any]]] = []
    header: list[str] = []
    unbuilt = 0
    for number, line in enumerate(text.split("\n"), 1):
        cells = [cell.strip().strip("*`") for cell in line.strip().strip("|").split("|")]
        if build := _BUILD.match(line):
            for _, record in records[unbuilt:]:
                record |= {"build_commit": build[1], "build_number": int(build[2])}
            header, unbuilt = [], len(records)
        elif _HEADER.match(line):
            header = [_COLUMNS.get(cell.lower(), cell.lower()) for cell in cells]
        elif "S_PP t/s" in cells:
            header = []
            reading.notes.append("Tables of llama-batched-bench are left out.")
        elif header and len(cells) > 2 and line.strip("|-: \t"):
            with at(f"line {number}"):
                records.append((f"line {number}", _row(header, cells)))
        elif line.startswith("#"):
            header = []
    return from_json(records, reading)


def _row(header: list[str], cells: list[str]) -> dict[str, Any]:
    if len(cells) != len(header):
        raise InputError(f"it has {len(cells)} cells and its header {len(header)}. Mend the table, or remove the line.")
    row: dict[str, Any] = dict(zip(header, cells, strict=True))
    test, speed = _TEST.fullmatch(row.pop("test")), re.match(r"\d+([.,]\d+)?(?![\d.,])", row.pop("t/s", ""))
    if not test or not speed:
        raise InputError("its test must read like pp512, tg128 or tg32 @ d4096, and its t/s like 83.43 ± 0.59.")
    counts = dict(zip(("n_prompt", "n_gen", "n_depth"), (int(each or 0) for each in test.groups()), strict=True))
    return row | counts | {"avg_ts": speed[0].replace(",", ".")}


def _test(record: Mapping[str, Any], reading: Reading) -> Measurement:
    prompt, output, depth = (int(figure(record.get(name)) or 0) for name in ("n_prompt", "n_gen", "n_depth"))
    if (speed := figure(record.get("avg_ts"))) is None or speed <= 0 or not (prompt or output):
        raise InputError("a test needs avg_ts above 0, and n_prompt or n_gen.")
    metric = "total_tokens_per_s" if prompt and output else "prompt_tokens_per_s" if prompt else "output_tokens_per_s"
    sizes = {"prompt_tokens": prompt, "output_tokens": output, "context_tokens": depth}
    point: Params = {name: size for name, size in sizes.items() if size}
    speeds = [each for each in map(figure, list_at(record, "samples_ts")) if each is not None]
    # A mean's interval takes the samples, which only JSON has.
    _, low, high, _ = mean(speeds) if speeds and math.isclose(fmean(speeds), speed, rel_tol=0.01) else (None,) * 4
    fields = {name: value for name, value in record.items() if not _MEASURED.fullmatch(name) and name not in _FLAGS}
    if "backends" not in fields:  # before 2025, each had a flag
        flagged = [
            word for name, word in (_FLAGS | {"blas": "BLAS"}).items() if str(record.get(name)).lower() in ("1", "true")
        ]
        fields["backends"] = next(iter(flagged), "CPU")
    description = None
    if file := fields.pop("model_filename", None):  # then the type is a description, which builds reword
        fields["model"], description = PureWindowsPath(str(file)).name, fields.pop("model_type", None)
    if fields.get("load_mode") in ("none", "mmap"):  # which took the place of a flag
        fields["use_mmap"] = fields.pop("load_mode") == "mmap"
    # Markdown shows only what differs from its build's defaults.
    found = sorted_out(fields | {"engine": "llamacpp"}, _DEFAULTS if file else {}, lists_all=bool(file))
    found.facts.update({"model_type": str(description)} if description else {})
    return Measurement(
        reading.when(record.get("test_time")),
        found,
        [Result(metric, speed, low and max(low, 0.0), high, len(speeds) or None, point)],
        hardware=", ".join(filter(None, (str(record.get(name) or "").strip() for name in ("gpu_info", "cpu_info")))),
        commit=str(record.get("build_commit") or ""),
        samples=[Sample(f"repetition-{n}", "llama-bench", metric, each, point) for n, each in enumerate(speeds, 1)],
    )
