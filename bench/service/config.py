"""Reads and checks inferwatch.toml."""

import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from zoneinfo import ZoneInfo, available_timezones

import tzlocal

from bench.importers.tables import read_text
from bench.service.cron import Cron
from bench.service.reach import anchored
from bench.spec.errors import InputError, at, suggestion, unknown
from bench.spec.registry import load_suite
from bench.spec.servers import Declaration, ServedSettings, Server, declared_at
from bench.spec.settings import parse_settings
from bench.spec.suite import Suite

T = TypeVar("T")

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

# A server is running already, or is launched for each run:
#
# [servers.staging]
# url = "http://localhost:8000"
#
# [benchmarks.my-server]
# suite = "throughput"
# settings = {{ server = "staging", concurrency = [1, 8, 32], max_ttft_ms = 500 }}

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
    servers: dict[str, Server] = field(default_factory=dict)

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
        _only(document, "timezone", "gpus", "servers", "benchmarks")
        zone = _zone(document["timezone"]) if "timezone" in document else local_zone()
        folder = path.resolve().parent
        servers = _named(document, "servers", partial(_server, zone=zone, folder=folder))
        for name, server in servers.items():  # or a run that gives the address could escape one's limits
            if server.url and (first := declared_at(server.url, servers)) and first is not server:
                raise InputError(f"[servers.{name}]: {first.name} has that url too. Declare each server once.")
        declared = _named(document, "benchmarks", partial(_benchmark, zone=zone, folder=folder, servers=servers))
        gpus = _gpus(document["gpus"]) if "gpus" in document else None
    starter = partial(_benchmark, zone=zone, folder=STARTERS.parent, servers={})
    return Config(zone, gpus, declared, _named(tomllib.loads(STARTERS.read_text()), "benchmarks", starter), servers)


def checked_settings(suite: Suite[Any], values: Mapping[str, Any], servers: Mapping[str, Server]) -> Any:
    """The suite's settings, within what their server allows. The address of a declared server stands for it."""
    settings = suite.parse(values)
    if not isinstance(settings, ServedSettings):
        return settings
    if settings.url and (server := declared_at(settings.url, servers)):
        settings = replace(settings, url="", server=server.name)
    if settings.server:
        if not servers:
            raise InputError(f"the config declares no servers. Add [servers.{settings.server}], or give url instead.")
        if settings.server not in servers:
            raise unknown("server", settings.server, servers)
        settings.check_against(servers[settings.server])
    return settings


def write_first_config(path: Path) -> None:
    starters = "\n".join(f"# {line}" if line else "" for line in STARTERS.read_text().splitlines())
    path.write_text(_FIRST_CONFIG.format(zone=local_zone().key, starters=starters))


def local_zone() -> ZoneInfo:
    try:
        return ZoneInfo(tzlocal.get_localzone_name() or "UTC")
    except (LookupError, ValueError):
        return ZoneInfo("UTC")


def _named(document: Mapping[str, Any], key: str, read: Callable[[str, dict[str, Any]], T]) -> dict[str, T]:
    tables, found = _typed(document.get(key, {}), dict, key, f"tables such as [{key}.my-name]"), {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise InputError(f"{key}.{name} must be inside a named table, such as [{key}.my-name].")
        with at(f"[{key}.{name}]"):
            if not BENCHMARK_NAME.fullmatch(name):
                raise InputError("a name has up to 100 letters, digits, dots, dashes and underscores.")
            found[name] = read(name, table)
    return found


def _server(name: str, table: dict[str, Any], zone: ZoneInfo, folder: Path) -> Server:
    keys = parse_settings(Declaration, table, "key")
    if bool(keys.url) == bool(keys.launch):
        raise InputError("give either url, for a server that is running already, or launch, to have one started.")
    if keys.launch and "{port}" not in keys.launch:
        raise InputError("launch must have {port} where the server's port goes, as in --port {port}.")
    if keys.url and (misplaced := [key for key in ("stop", "gpus") if key in table]):
        raise InputError(f"{misplaced[0]} belongs to a server with launch. Leave it out.")
    return Server(**asdict(keys), name=name, zone=zone.key, folder=str(folder))


def _benchmark(
    name: str, table: dict[str, Any], zone: ZoneInfo, folder: Path, servers: Mapping[str, Server]
) -> Benchmark:
    _only(table, "suite", "schedule", "settings")
    if "suite" not in table:
        raise InputError('suite is missing. Add a line such as suite = "throughput".')
    suite = load_suite(_typed(table["suite"], str, "suite", 'text, such as "throughput"'))
    settings = _typed(table.get("settings", {}), dict, "settings", "a table, such as { cases = 8 }")
    with at("settings"):
        settings = anchored(suite.form_for(settings).settings, settings, folder)
        checked_settings(suite, settings, servers)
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
