"""Reads and checks inferwatch.toml."""

import contextlib
import math
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

from bench.config.benchmarks import EVERY_METRIC, Benchmark, read_benchmarks
from bench.config.cron import Cron
from bench.config.keys import ConfigKeys
from bench.config.matrix import MAX_CELLS
from bench.config.toml_file import parse_toml, read_config_text
from bench.config.validation import read_table
from bench.config.zones import local_zone
from bench.spec.errors import InputError, at
from bench.spec.registry import suite_names
from storage.records import SavedSchedule

STARTERS = Path(__file__).with_name("starters.toml")  # shortest first
MAX_COUNTS = {"benchmarks": 2000, "servers": 1000, "environments": 1000, "notify": 100}
MAX_ERROR = 1000  # characters

_FIRST_CONFIG = """\
# Inferwatch's configuration. The service picks up a change within seconds.

# The time zone of every schedule.
timezone = "{zone}"

# The GPUs that runs may use, by their index in nvidia-smi. Default: all.
# gpus = [0, 1]

# Where confirmed alerts and failed scheduled runs go: Apprise URLs, or variables that hold them.
# notify = ["env:SLACK_URL"]

# A benchmark is a suite with settings and, if you like, a cron schedule:
#
# [benchmarks.my-model]
# suite = "throughput"
# schedule = "0 2 * * 1-5"
# settings = {{ model = "HuggingFaceTB/SmolLM2-360M-Instruct", prompt_tokens = [128, 1024], concurrency = [1, 8] }}

# With workers on other machines, it can say where it runs:
#
# needs = {{ gpu = "H100" }}

# A server is running already, or is launched for each run:
#
# [servers.staging]
# url = "http://localhost:8000"
#
# [benchmarks.my-server]
# suite = "throughput"
# settings = {{ server = "staging", concurrency = [1, 8, 32], max_ttft_ms = 500 }}

# An environment is software that moves, under a name that keeps its trend:
#
# [environments.nightly]
# python = "/opt/nightly/bin/python"
# prepare = "git pull && pip install -e ."
# checkout = "/opt/transformers"
#
# [benchmarks.my-stack]
# suite = "throughput"
# matrix = {{ environment = ["", "nightly"], dtype = ["float32", "bfloat16"] }}

# The starter benchmarks below are built in. They run every night until this file declares any benchmark.
# To keep one beside your own, remove the # in front of its lines.

{starters}
"""


@dataclass(frozen=True)
class Config(ConfigKeys):
    starters: dict[str, Benchmark] = field(default_factory=dict)
    saved: dict[str, Benchmark] = field(default_factory=dict)  # the database's, which `with_saved` adds
    path: Path | None = None  # of the file to follow
    uploads: Path | None = None  # the folder whose files any caller may name
    text: str = field(default="", repr=False)

    @property
    def gap(self) -> timedelta:
        return self.confirm.gap

    @property
    def reruns_per_day(self) -> int:
        return self.confirm.runs_per_day

    @property
    def benchmarks(self) -> dict[str, Benchmark]:
        """All that can be run by name."""
        return self._stated | self.saved

    @property
    def allowed_settings(self) -> list[dict[str, Any]]:
        """What pages and remote callers may choose among. They can save a schedule, so a saved one allows nothing."""
        return [each.settings for each in self._stated.values()]

    @property
    def _stated(self) -> dict[str, Benchmark]:
        return self.declared | {name: each for name, each in self.starters.items() if name not in self.declared}

    def has_taken(self, name: str) -> bool:
        """Whether the name is that of a suite, a starter, or one of the file's benchmarks or matrices."""
        return name in self.declared or name in self.starters or name in suite_names() or bool(self.cells(name))

    def with_saved(self, schedules: Iterable[SavedSchedule], uploads: Path) -> "Config":
        """With the schedules of a data directory, and its uploads. A schedule whose name is taken is left out."""
        saved = {
            each.name: Benchmark(
                each.name, each.suite, each.settings, Cron(each.schedule, self.zone), needs=each.needs, is_saved=True
            )
            for each in schedules
            if not self.has_taken(each.name)
        }
        return replace(self, saved=saved, uploads=uploads)

    @property
    def prices(self) -> dict[str, float]:
        """Hourly, by server or hardware. A variant without a price of its own has that of its matrix."""
        own = self.hourly_price
        return {name: own[each.variant_of] for name, each in self.servers.items() if each.variant_of in own} | own

    def cells(self, matrix: str) -> list[Benchmark]:
        return [each for each in self.declared.values() if matrix and each.matrix == matrix]

    def min_change_of(self, benchmark: str, metric: str) -> float | None:
        own = self.declared[benchmark].min_change if benchmark in self.declared else {}
        return own.get(metric, own.get(EVERY_METRIC, self.min_change))


def load_config(path: Path, *, must_exist: bool = True) -> Config:
    with at(str(path)), _in_one_line():
        text = read_config_text(path) if must_exist or path.exists() else ""
        document = parse_toml(text)
        _check_counts(document)
        keys = read_table(ConfigKeys, document, context=path.resolve().parent)
        _check_count("benchmarks", len(keys.declared), MAX_COUNTS["benchmarks"])  # with the variants of their servers
        starters = tomllib.loads(STARTERS.read_text())["benchmarks"]
        return Config(
            **vars(keys),
            starters=read_benchmarks(starters, keys.zone, STARTERS.parent, {}, {}),
            path=path.absolute() if path.is_file() else None,  # a pipe can be read only once
            text=text,
        )


def write_first_config(path: Path) -> None:
    starters = "\n".join(f"# {line}" if line else "" for line in STARTERS.read_text().splitlines())
    path.write_text(_FIRST_CONFIG.format(zone=local_zone().key, starters=starters))


@contextlib.contextmanager
def _in_one_line() -> Iterator[None]:
    """A message may repeat a key or a value of any length. Of a long one, the place and the advice are kept."""
    try:
        yield
    except InputError as error:
        line = " ".join(str(error).splitlines())
        half = MAX_ERROR // 2
        raise InputError(line if len(line) <= MAX_ERROR else f"{line[:half]} … {line[-half:]}") from None


def _check_counts(document: Mapping[str, Any]) -> None:
    """Before any entry is checked, which takes time."""
    for key, most in MAX_COUNTS.items():
        entries = document.get(key)
        if key in ("benchmarks", "servers") and isinstance(entries, dict):
            count = sum(map(_cell_count, entries.values()))
        else:
            count = len(entries) if isinstance(entries, dict | list) else 0
        _check_count(key, count, most)


def _check_count(key: str, count: int, most: int) -> None:
    if count > most:
        raise InputError(f"{key} has {count:,} entries, and may have {most:,}. Remove some.")


def _cell_count(table: object) -> int:
    """A matrix that is malformed or too large counts as one, and is refused later with its own message."""
    matrix = table.get("matrix") if isinstance(table, dict) else None
    axes = matrix.values() if isinstance(matrix, dict) else ()
    count = math.prod(len(values) for values in axes if isinstance(values, list))
    return count if 1 <= count <= MAX_CELLS else 1
