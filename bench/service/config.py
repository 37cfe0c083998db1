"""Reads and checks inferwatch.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from bench.importers.tables import read_text
from bench.service.cron import Cron
from bench.service.reach import anchored
from bench.spec.errors import InputError, at, suggestion, unknown
from bench.spec.registry import load_suite
from bench.spec.settings import parse_settings

STARTERS = Path(__file__).with_name("starters.toml")  # shortest first
BENCHMARK_NAME = re.compile(r"\w[\w.-]{0,99}")

_FIRST_CONFIG = """\
# Inferwatch's configuration. Restart the service after a change.

# The time zone of every schedule.
timezone = "{zone}"

# The GPUs that runs may use, by their index in nvidia-smi. Default: all.
# gpus = [0, 1]

# A benchmark is a suite with settings and, if you like, a cron schedule:
#
# [benchmarks.my-model]
# suite = "throughput"
# schedule = "0 2 * * 1-5"
# settings = {{ model = "HuggingFaceTB/SmolLM2-360M-Instruct", prompt_tokens = [128, 1024], concurrency = [1, 8] }}

# The starter benchmarks below are built in. They run every night until this file declares any benchmark.
# To keep one beside your own, remove the # in front of its lines.

{starters}
"""


@dataclass(frozen=True)
class Benchmark:
    name: str
    suite: str
    settings: dict[str, Any]  # as written, with paths made absolute
    schedule: Cron | None


@dataclass(frozen=True)
class Config:
    zone: ZoneInfo
    gpus: tuple[int, ...] | None = None
    declared: dict[str, Benchmark] = field(default_factory=dict)
    starters: dict[str, Benchmark] = field(default_factory=dict)

    @property
    def benchmarks(self) -> dict[str, Benchmark]:
        """All that can be run by name."""
        return self.declared | {name: each for name, each in self.starters.items() if name not in self.declared}


def load_config(path: Path, *, must_exist: bool = True) -> Config:
    with at(str(path)):
        try:
            document = tomllib.loads(read_text(path)) if must_exist or path.exists() else {}
        except tomllib.TOMLDecodeError as error:
            raise InputError(f'not valid TOML: {error}. Text needs quotes, as in suite = "throughput".') from None
        _only(document, "timezone", "gpus", "benchmarks")
        zone = _zone(document["timezone"]) if "timezone" in document else local_zone()
        declared = _benchmarks(document, zone, path.resolve().parent)
        gpus = _gpus(document["gpus"]) if "gpus" in document else None
    return Config(zone, gpus, declared, _benchmarks(tomllib.loads(STARTERS.read_text()), zone, STARTERS.parent))


def write_first_config(path: Path) -> None:
    starters = "\n".join(f"# {line}" if line else "" for line in STARTERS.read_text().splitlines())
    path.write_text(_FIRST_CONFIG.format(zone=local_zone().key, starters=starters))


def local_zone() -> ZoneInfo:
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        return ZoneInfo("UTC")


def _benchmarks(document: Mapping[str, Any], zone: ZoneInfo, folder: Path) -> dict[str, Benchmark]:
    tables = _typed(document.get("benchmarks", {}), dict, "benchmarks", "tables such as [benchmarks.my-model]")
    benchmarks = {}
    for name, table in tables.items():
        _typed(table, dict, f"benchmarks.{name}", "inside a named table, such as [benchmarks.my-model]")
        with at(f"[benchmarks.{name}]"):
            benchmarks[name] = _benchmark(name, table, zone, folder)
    return benchmarks


def _benchmark(name: str, table: dict[str, Any], zone: ZoneInfo, folder: Path) -> Benchmark:
    if not BENCHMARK_NAME.fullmatch(name):
        raise InputError("a name has up to 100 letters, digits, dots, dashes and underscores.")
    _only(table, "suite", "schedule", "settings")
    if "suite" not in table:
        raise InputError('suite is missing. Add a line such as suite = "throughput".')
    suite = load_suite(_typed(table["suite"], str, "suite", 'text, such as "throughput"'))
    settings = _typed(table.get("settings", {}), dict, "settings", "a table, such as { cases = 8 }")
    with at("settings"):
        settings = anchored(suite.settings, settings, folder)
        parse_settings(suite.settings, settings)
    if "schedule" not in table:
        return Benchmark(name, suite.name, settings, None)
    line = _typed(table["schedule"], str, "schedule", 'a cron line in quotes, such as "0 2 * * *"')
    with at("schedule"):
        return Benchmark(name, suite.name, settings, Cron.parse(line, zone))


def _only(table: Mapping[str, Any], *keys: str) -> None:
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys)


def _typed(value: Any, kind: type, name: str, wanted: str) -> Any:
    if not isinstance(value, kind):
        raise InputError(f"{name} must be {wanted}; got {value!r}.")
    return value


def _zone(value: object) -> ZoneInfo:
    name = _typed(value, str, "timezone", 'text, such as "Europe/Berlin"')
    if name not in (zones := available_timezones()):
        raise InputError(f'unknown timezone {name!r}. {suggestion(name, zones)}Use a name such as "Europe/Berlin".')
    return ZoneInfo(name)


def _gpus(value: object) -> tuple[int, ...]:
    if not isinstance(value, list) or not all(type(index) is int and index >= 0 for index in value):
        raise InputError(f"gpus must be a list of device indices, such as [0, 1]; got {value!r}.")
    return tuple(value)
