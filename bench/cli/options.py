"""The options that several commands share."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from bench.config.allowlist import anchored
from bench.service.client import Client
from bench.service.connect import connect, connect_home
from bench.spec.errors import InputError, at
from bench.spec.settings import parse_settings

if TYPE_CHECKING:
    from bench.service.api.tokens import Keys
    from bench.service.home_client import HomeClient
    from bench.service.local_client import Render
    from bench.service.service import Service

T = TypeVar("T")

# Serves the pages and the API of a service on a host and port, until it is told to stop.
Serve = Callable[["Service", str, int, "Keys"], None]


def option(*names: str, help: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False)


def argument(metavar: str, help: str = "") -> Any:
    return typer.Argument(metavar=metavar, help=help, show_default=False)


Pairs = list[str] | None
Settings = Annotated[
    Pairs, option("--set", metavar="KEY=VALUE", help="set a setting; a list is 1,2,4; may be repeated")
]
Metrics = Annotated[
    Pairs,
    option(
        "--metric",
        metavar="NAME[=MARGIN]",
        help="judge only this metric, optionally with its own margin; may be repeated; "
        "the name `default` keeps the usual metrics too",
    ),
]
Json = Annotated[bool, option("--json", help="print JSON")]
DryRun = Annotated[bool, option("--dry-run", help="say what would happen, and change nothing")]
Worker = Annotated[str | None, option("--worker", metavar="NAME", help="run on this worker")]
Needs = Annotated[
    Pairs,
    option(
        "--needs", metavar="KEY=VALUE", help="require of the worker: gpu, gpu_memory_gb, memory_gb, tags or hardware"
    ),
]

_TEXT = "\0"  # which no argument can contain
_PLACES = {
    "home": ("FOLDER", "the data directory (default: INFERWATCH_HOME, else the user's data folder)"),
    "config": ("FILE", "the config file (default: inferwatch.toml in the data directory)"),
    "service": ("URL", "use the service at this address, with the token in INFERWATCH_TOKEN"),
}


@dataclass(frozen=True)
class Place:
    """Where a command works, and the parts of the dashboard's package that commands cannot import."""

    serve: Serve
    render: "Render"
    home: str | None = None
    config: str | None = None
    service: str | None = None

    def client(self) -> Client:
        return connect(self.service, None, self.home, self.config, self.render)

    def this_machine(self, command: str) -> "HomeClient":
        if self.service:
            raise InputError(f"{command} works on this machine only. Leave --service out.")
        return connect_home(self.home, self.config, self.render)


def marked_as_text(arguments: Sequence[str]) -> list[str]:
    """Typer would take a query that starts with a comment, or a prompt that starts with a dash, for an option."""
    return [_TEXT + each if re.match(r"(?!--[\w-]+=)-\S*\s", each) else each for each in arguments]


def _unmarked(value: object) -> object:
    if isinstance(value, list):
        return list(map(_unmarked, value))
    return value.removeprefix(_TEXT) if isinstance(value, str) else value


def with_place(function: Callable[..., int | None]) -> Callable[..., None]:
    """Makes a command of a function that takes a Place first, and may return an exit status.

    It adds --home, --config and --service, which may stand before a command's name as well as after it.
    """

    @wraps(function)
    def command(context: typer.Context, **options: Any) -> None:
        given = {name: value for name in _PLACES if (value := options.pop(name))}
        context.obj = replace(context.obj, **given)
        if status := function(context.obj, **{name: _unmarked(value) for name, value in options.items()}):
            raise typer.Exit(status)

    keyword = inspect.Parameter.KEYWORD_ONLY
    own = list(inspect.signature(function).parameters.values())[1:]
    shared = [
        inspect.Parameter(
            name, keyword, default=None, annotation=Annotated[str | None, option(f"--{name}", metavar=word, help=help)]
        )
        for name, (word, help) in _PLACES.items()
    ]
    parameters = [*own, inspect.Parameter("context", keyword, annotation=typer.Context), *shared]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def pairs(flag: str, given: Sequence[str] | None) -> dict[str, str]:
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{flag} {pair}: write it as {flag} KEY=VALUE.")
        found[key.strip()] = value
    return found


def settings_from(given: Pairs, cls: type[T], defaults: dict[str, Any] | None = None) -> T:
    """What `--set` gave, with paths relative to the current folder made absolute."""
    values = pairs("--set", given)
    with at("--set"):
        return parse_settings(cls, (defaults or {}) | anchored(cls, values, Path.cwd()))
