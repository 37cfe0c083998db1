"""The options that several commands share."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from bench.service.config import Config, load_config
from bench.service.home import Home
from bench.service.reach import anchored
from bench.spec.errors import InputError, at
from bench.spec.settings import parse_settings

T = TypeVar("T")


def open_config(arguments: Namespace, home: Home) -> Config:
    if arguments.config:
        return load_config(Path(arguments.config).expanduser())
    return load_config(home.config, must_exist=False)


def pairs(option: str, given: Sequence[str]) -> dict[str, str]:
    found = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise InputError(f"{option} {pair}: write it as {option} KEY=VALUE.")
        found[key.strip()] = value
    return found


def given_settings(arguments: Namespace, cls: type) -> dict[str, Any]:
    """What `--set` gave, with paths relative to the current folder made absolute."""
    values = pairs("--set", arguments.set)
    with at("--set"):
        return anchored(cls, values, Path.cwd())


def settings_from(arguments: Namespace, cls: type[T], defaults: dict[str, Any] | None = None) -> T:
    values = (defaults or {}) | given_settings(arguments, cls)
    with at("--set"):
        return parse_settings(cls, values)
