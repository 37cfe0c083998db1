"""Reads the [benchmarks.NAME] tables, each of which is one benchmark or a matrix of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import PlainValidator

from bench.config.allowlist import anchored
from bench.config.cron import Cron
from bench.config.matrix import cells_of
from bench.config.toml_tables import named, only
from bench.config.validation import must_be, read_table
from bench.spec.display import first_few
from bench.spec.environments import Environment
from bench.spec.errors import InputError, at, unknown
from bench.spec.needs import parse_needs
from bench.spec.quantities import parse_percent
from bench.spec.registry import load_suite
from bench.spec.servers import PairedSettings, ServedSettings, Server, declared_at, variant_names
from bench.spec.settings import Role, declared
from bench.spec.suite import Suite

EVERY_METRIC = "default"


@dataclass(frozen=True)
class Benchmark:
    name: str
    suite: str
    settings: dict[str, Any]  # as written, with paths made absolute
    schedule: Cron | None
    min_change: dict[str, float] = field(default_factory=dict)  # by metric, or under EVERY_METRIC
    matrix: str = ""  # the name of the matrix that it is a cell of
    axes: tuple[str, ...] = ()  # the settings which that varies
    needs: dict[str, Any] = field(default_factory=dict)  # of its worker
    is_saved: bool = False  # it came from a page or the API, and so is trusted no more than they are


@dataclass(frozen=True)
class BenchmarkKeys:
    """The keys of a [benchmarks.NAME] table. A field's comment is its entry in docs/reference/config.md."""

    # The suite to run. Required.
    suite: Annotated[str, must_be('text, such as "throughput"')] = field(metadata={"examples": ['"throughput"']})
    # A cron line, `minute hour day month weekday`, or a nickname such as `@daily`. Without it, the benchmark runs only
    # when asked. Sunday is 0 or 7. If both day and weekday are given, either is enough.
    schedule: Annotated[str | None, must_be('a cron line in quotes, such as "0 2 * * *"')] = None
    # A table of the suite's settings.
    settings: Annotated[dict[str, Any], must_be("a table, such as { cases = 8 }")] = field(default_factory=dict)
    # Settings with a list of values each. Every combination becomes a benchmark, such as `decode.nightly.threads-4`.
    # Only settings that make a series can be listed, so `revision` cannot.
    matrix: Annotated[dict[str, Any], must_be('a table, such as { environment = ["stable", "nightly"] }')] = field(
        default_factory=dict
    )
    # Overrides the top-level `min_change`: one percentage, or `{ default = "5%", ttft_p95_ms = "15%" }`. It also
    # applies to ad-hoc runs of the same work.
    min_change: object = field(default_factory=dict)
    # A table of what it needs of a worker.
    needs: Annotated[dict[str, Any], PlainValidator(parse_needs)] = field(default_factory=dict)


def read_benchmarks(
    tables: object, zone: ZoneInfo, folder: Path, servers: Mapping[str, Server], environments: Mapping[str, Environment]
) -> dict[str, Benchmark]:
    """By name, with a matrix as its cells."""
    read = partial(_read_cells, zone=zone, folder=folder, servers=servers, environments=environments)
    by_table, found = named("benchmarks", tables, read), {}
    for name, cells in by_table.items():
        for cell in cells:
            if cell.matrix and (cell.name in by_table or cell.name in found):
                raise InputError(f"[benchmarks.{name}]: the name of its cell {cell.name} is taken. Rename one.")
            found[cell.name] = cell
    return found


def _read_cells(
    name: str,
    table: dict[str, Any],
    zone: ZoneInfo,
    folder: Path,
    servers: Mapping[str, Server],
    environments: Mapping[str, Environment],
) -> list[Benchmark]:
    keys = read_table(BenchmarkKeys, table)
    suite, (settings, matrix) = load_suite(keys.suite), _with_server_variants(keys.settings, keys.matrix, servers)
    form = suite.form_for(settings | matrix)
    with at("schedule"):
        schedule = None if keys.schedule is None else Cron.parse(keys.schedule, zone)
    with at("matrix"):
        _check_axes(form, matrix, settings)
        cells = cells_of(name, matrix)
    min_change, benchmarks = _min_change(form, keys.min_change), []
    common = Benchmark(name, suite.name, {}, schedule, min_change, name if matrix else "", tuple(matrix), keys.needs)
    for cell, values in cells.items():
        with at(cell if matrix else "settings"):
            placed = anchored(form.settings, settings | values, folder)
            checked_settings(suite, placed, servers, environments)
        benchmarks.append(replace(common, name=cell, settings=placed))
    return benchmarks


def checked_settings(
    suite: Suite[Any], values: Mapping[str, Any], servers: Mapping[str, Server], environments: Mapping[str, Environment]
) -> Any:
    """The suite's settings, within what their server allows. The address of a declared server stands for it."""
    settings = suite.parse(values)
    if (name := settings.environment) and name not in environments:
        if not environments:
            raise InputError(f"the config declares no environments. Add [environments.{name}].")
        raise unknown("environment", name, environments)
    if not isinstance(settings, ServedSettings):
        return settings
    named_by = {"server": "url"} | ({"baseline": "baseline_url"} if isinstance(settings, PairedSettings) else {})
    for by_name, by_url in named_by.items():
        if (url := getattr(settings, by_url)) and (server := declared_at(url, servers)):
            canonical: dict[str, Any] = {by_url: "", by_name: server.name}
            settings = replace(settings, **canonical)
        if name := getattr(settings, by_name):
            if not servers:
                raise InputError(f"the config declares no servers. Add [servers.{name}], or give {by_url} instead.")
            if variants := variant_names(name, servers):
                raise InputError(f"{name} is a matrix. Name one of its variants: {first_few(variants)}.", field=by_name)
            if name not in servers:
                raise unknown("server", name, servers)
            settings.check_against(servers[name])
    return settings


def _min_change(suite: Suite[Any], given: object) -> dict[str, float]:
    if not isinstance(given, dict):
        return {EVERY_METRIC: parse_percent("min_change", given)}
    timings = [EVERY_METRIC, *(metric.name for metric in suite.metrics if metric.judge == "timing")]
    with at("min_change"):
        only(given, *timings)
        return {metric: parse_percent(metric, value) for metric, value in given.items()}


def _with_server_variants(
    settings: dict[str, Any], matrix: dict[str, Any], servers: Mapping[str, Server]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The name of a server's matrix stands for all of its variants, so a benchmark on it gets a cell for each."""
    if "server" not in matrix and variant_names(settings.get("server"), servers):
        matrix = {"server": [settings["server"]]} | matrix
        settings = {name: value for name, value in settings.items() if name != "server"}
    if isinstance(names := matrix.get("server"), list):
        matrix = matrix | {"server": [each for name in names for each in variant_names(name, servers) or [name]]}
    return settings, matrix


def _check_axes(suite: Suite[Any], matrix: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
    known = declared(suite.settings)
    for axis in matrix:
        if axis not in known:
            raise unknown("setting", axis, known)
        if axis in settings:
            raise InputError(f"{axis} is in settings too. Leave it out there.")
        if known[axis].role in (Role.FACT, Role.INCIDENTAL) and axis != "gpus":  # which is part of the hardware
            raise InputError(
                f"{axis} does not make a series, so its values would share one trend. To weigh two of them against "
                "each other, use `inferwatch compare`."
            )
