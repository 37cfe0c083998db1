"""The config's keys, each declared once with its type, its default and its check.

A field's comment is its entry in docs/reference/config.md.
"""

import os
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeAlias
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PlainValidator, StrictInt, ValidationInfo, WrapValidator

from bench.config.benchmarks import Benchmark, read_benchmarks
from bench.config.server_matrix import variants_of
from bench.config.targets import Target
from bench.config.toml_tables import named, only
from bench.config.validation import must_be, parsed_by, read_table, wrong_value
from bench.config.zones import local_zone, parse_zone
from bench.spec.environments import Environment, EnvironmentKeys, parse_variables
from bench.spec.errors import InputError, at
from bench.spec.needs import Needs
from bench.spec.placeholders import CHECKOUT, COMMIT
from bench.spec.quantities import MAX_DAYS, parse_duration, parse_percent, parse_price
from bench.spec.servers import Declaration, Server
from bench.spec.settings import declared, parse_settings

MAX_RERUNS = 48
MAX_RETRIES = 10
_Info: TypeAlias = "ValidationInfo[Path]"  # `data` has the earlier keys, and `context` the config's folder


def _zone(value: object) -> ZoneInfo:
    if not isinstance(value, str):
        raise wrong_value("timezone", 'text, such as "Europe/Berlin"', value)
    return parse_zone(value)


def _worker_timeout(key: str, value: object) -> timedelta:
    if (timeout := parse_duration(key, value)) < timedelta(seconds=5):
        raise wrong_value(key, "at least 5s, or healthy workers would be dropped", value)
    return timeout


def _targets(value: object) -> tuple[Target, ...]:
    with at("notify"):  # no message repeats the value, which is a secret
        if not isinstance(value, list | str):
            raise InputError('give a list, such as ["env:SLACK_URL"].')
        targets = [Target.parse(text, n) for n, text in enumerate(value if isinstance(value, list) else [value], 1)]
    return tuple({target.id: target for target in targets}.values())


def _http_address(text: str) -> str:
    if (url := urlsplit(text)).scheme not in ("http", "https") or not url.hostname:
        raise ValueError  # which must_be puts into words
    return text.rstrip("/")


def _table_of(model: type, example: str) -> PlainValidator:
    def read(key: str, table: object) -> object:
        if not isinstance(table, dict):
            raise wrong_value(key, f"a table, such as {example}", table)
        with at(key):
            return read_table(model, table)

    return parsed_by(read)


def _prices(key: str, table: object) -> dict[str, float]:
    if not isinstance(table, dict):
        raise wrong_value(key, 'a table by server or hardware, such as { staging = 9.8, "H100" = 2.5 }', table)
    return {name: parse_price(f"{key}: {name}", price) for name, price in table.items()}


def _environments(tables: object, info: _Info) -> dict[str, Environment]:
    return named("environments", tables, partial(_environment, folder=info.context))


def _environment(name: str, table: dict[str, Any], folder: Path) -> Environment:
    only(table, *declared(EnvironmentKeys), "variables")
    keys = asdict(parse_settings(EnvironmentKeys, {key: value for key, value in table.items() if key != "variables"}))
    if keys["main_branch"] and not keys["checkout"]:
        raise InputError("main_branch is a branch of the checkout. Add checkout, or leave it out.")
    if keys["build"] and not keys["checkout"] and COMMIT not in keys["build"]:
        raise InputError("build has no code to build. Add checkout, or fetch a release by {commit} in the command.")
    if (link := keys["commit_url"]) and (COMMIT not in link or not link.startswith(("http://", "https://"))):
        raise InputError("commit_url is an http or https address with {commit} in it.")
    for key in ("checkout",) if keys["python"].startswith(CHECKOUT) else ("python", "checkout"):
        # A python without a slash is looked up on PATH. Links stay: through its link, a venv's Python finds the venv.
        if keys[key] and (key == "checkout" or os.sep in keys[key]):
            keys[key] = os.path.normpath(folder / os.path.expanduser(keys[key]))  # noqa: PTH111 - Path's raises for "~x"
    return Environment(**keys, name=name, variables=parse_variables(table.get("variables", {})), folder=str(folder))


def _servers(tables: object, info: _Info) -> dict[str, Server]:
    by_table, servers = named("servers", tables, partial(_variants, zone=info.data["zone"], folder=info.context)), {}
    for server in (server for variants in by_table.values() for server in variants):
        if server.variant_of and (server.name in by_table or server.name in servers):
            raise InputError(f"[servers.{server.variant_of}]: its variant's name {server.name} is taken. Rename one.")
        servers[server.name] = server
    names: dict[str, str] = {}
    for name, server in servers.items():  # or a run that gives the address could escape one server's limits
        if server.url and (first := names.setdefault(server.address, name)) != name:
            raise InputError(f"[servers.{name}]: {first} has that url too. Declare each server once.")
    return servers


def _variants(name: str, table: dict[str, Any], zone: ZoneInfo, folder: Path) -> list[Server]:
    only(table, *declared(Declaration), "matrix")
    servers = [_server(variant, keys, zone, folder) for variant, keys in variants_of(name, table).items()]
    return [replace(server, variant_of=name) for server in servers] if table.get("matrix") else servers


def _server(name: str, table: dict[str, Any], zone: ZoneInfo, folder: Path) -> Server:
    keys = parse_settings(Declaration, table, "key")
    if bool(keys.url) == bool(keys.launch):
        raise InputError("give either url, for a server that is running already, or launch, to have one started.")
    if keys.launch and "{port}" not in keys.launch:
        raise InputError("launch must have {port} where the server's port goes, as in --port {port}.")
    if keys.url and (misplaced := [key for key in ("stop", "gpus") if key in table]):
        raise InputError(f"{misplaced[0]} belongs to a server with launch. Leave it out.")
    return Server(**asdict(keys), name=name, zone=zone.key, folder=str(folder))


def _benchmarks(tables: object, info: _Info) -> dict[str, Benchmark]:
    return read_benchmarks(tables, info.data["zone"], info.context, info.data["servers"], info.data["environments"])


def _up_to(most: int) -> WrapValidator:
    return must_be(f"a whole number from 0 to {most}")


_Count = Annotated[StrictInt, Field(ge=0)]
_Gpus = Annotated[tuple[_Count, ...], must_be("a list of device indices, such as [0, 1]")]
_DashboardUrl = Annotated[
    str,
    AfterValidator(_http_address),
    must_be('the address at which people open the dashboard, such as "http://localhost:8501"'),
]


@dataclass(frozen=True)
class Confirm:
    # The time between the re-runs that confirm a suspected regression. Set it to your machines' longest busy spell.
    gap: Annotated[timedelta, parsed_by(parse_duration)] = timedelta(hours=1)
    # The most re-runs of one benchmark in a day.
    runs_per_day: Annotated[_Count, Field(le=MAX_RERUNS), _up_to(MAX_RERUNS)] = 10


@dataclass(frozen=True)
class Bisect:
    # The most time in any 24 hours for the runs and builds of automatic bisection. 0 turns it off.
    hours_per_day: Annotated[float, Field(ge=0, le=24, strict=True), must_be("a number from 0 to 24")] = 4


@dataclass(frozen=True)
class ConfigKeys:
    """`read_table` checks these in order. The constructor checks nothing."""

    # The IANA time zone of every schedule. By default, the machine's.
    zone: Annotated[ZoneInfo, PlainValidator(_zone)] = field(default_factory=local_zone, metadata={"alias": "timezone"})
    # The GPUs that runs may use, by their index in `nvidia-smi`. By default, all. `CUDA_VISIBLE_DEVICES` narrows it
    # further. With `[]`, runs use the CPU.
    gpus: _Gpus | None = None
    # This machine's tags as a worker, which benchmarks can require in `needs`.
    tags: Annotated[tuple[str, ...], PlainValidator(declared(Needs)["tags"].parse)] = ()
    # How often a run is tried again after its worker or the service was lost.
    retries: Annotated[_Count, Field(le=MAX_RETRIES), _up_to(MAX_RETRIES)] = 2
    # Samples, details and logs are pruned after this many days. 0: never.
    keep_raw_days: Annotated[_Count, Field(le=MAX_DAYS), _up_to(MAX_DAYS)] = 0
    # A worker's runs count as lost after it has been silent for this long. At least 5s.
    worker_timeout: Annotated[timedelta, parsed_by(_worker_timeout)] = timedelta(seconds=60)
    # Where notifications go: a list of Apprise URLs. `"env:NAME"` takes one from a variable of the service.
    # One that is too long for its service is shortened, unless the URL has `?overflow=split`.
    notify: Annotated[tuple[Target, ...], PlainValidator(_targets)] = ()
    # The dashboard's address, for the links in notifications. By default, where the service listens.
    dashboard_url: _DashboardUrl = ""
    # The smallest change in a timing that raises an alert, such as `"3%"`. By default, 2%.
    min_change: Annotated[float | None, parsed_by(parse_percent)] = None
    confirm: Annotated[Confirm, _table_of(Confirm, '{ gap = "1h", runs_per_day = 10 }')] = field(
        default_factory=Confirm
    )
    bisect: Annotated[Bisect, _table_of(Bisect, "{ hours_per_day = 4 }")] = field(default_factory=Bisect)
    # What each server or kind of hardware costs an hour, for the cost per token in reports and in `choose`:
    # `{ staging = 9.8, "2x H100" = 5.0 }`.
    hourly_price: Annotated[dict[str, float], parsed_by(_prices)] = field(default_factory=dict)
    # The currency of those prices.
    currency: Annotated[str, must_be('text, such as "EUR"')] = "USD"
    environments: Annotated[dict[str, Environment], PlainValidator(_environments)] = field(default_factory=dict)
    servers: Annotated[dict[str, Server], PlainValidator(_servers)] = field(default_factory=dict)
    declared: Annotated[dict[str, Benchmark], PlainValidator(_benchmarks)] = field(
        default_factory=dict, metadata={"alias": "benchmarks"}
    )
