"""The parts of the New run form that need the database, which knows how secrets are masked."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from bench.config.allowlist import require_declared
from bench.config.benchmarks import checked_settings
from bench.config.load import Config
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand
from bench.scheduling.unmasking import real_settings
from bench.spec.errors import InputError
from bench.spec.registry import load_suite
from bench.spec.settings import as_json
from dashboard.formatting.words import changed_settings
from storage.database import Database
from storage.records import Run


def masked(db: Database, request: RunRequest) -> RunRequest:
    """The request with hashes in place of its secrets, so that the form can show it."""
    return replace(request, settings=db.masker.settings(request.settings))


def checked(request: RunRequest, config: Config) -> dict[str, Any]:
    """All of its settings. Raises InputError if the config would refuse them."""
    suite = load_suite(str(request.suite))
    return as_json(checked_settings(suite, request.settings, config.servers, config.environments))


def named(db: Database, config: Config, request: RunRequest, start: RunRequest) -> RunRequest:
    """The request under its own name, or under that of the benchmark that it started from.

    A run with other settings than a benchmark's must not pass for its latest result.
    """
    name = request.benchmark or start.benchmark
    if name in config.benchmarks and _is_run_of(masked(db, expand(str(name), config)), request, start, config):
        return replace(request, benchmark=name)
    if request.benchmark in config.benchmarks:
        raise InputError(f"the benchmark {name} has other settings. Choose another Name, or leave it empty.")
    return request


def repeating(db: Database, config: Config, run: Run) -> RunRequest:
    """The request for the same work. It keeps a benchmark's name only if that benchmark still does this work."""
    request = RunRequest.repeating(run)
    return (
        named(db, config, replace(request, benchmark=None), request) if run.benchmark in config.benchmarks else request
    )


def _is_run_of(benchmark: RunRequest, request: RunRequest, start: RunRequest, config: Config) -> bool:
    """An earlier run also has the values that `auto` turned out to be. It counts if it has all that is stated today."""
    with suppress(InputError):  # the benchmark's server has left the config, or the run is of an older release
        own, stated = checked(request, config), checked(benchmark, config)
        is_repeat = start.benchmark == benchmark.benchmark and own == checked(start, config)
        names = changed_settings(str(benchmark.suite), stated) if is_repeat else stated
        return request.suite == benchmark.suite and all(own.get(name) == stated[name] for name in names)
    return False


def is_undeclared(db: Database, config: Config, run: Run) -> bool:
    """Whether the run named an address, a folder or a file that a page may not name."""
    try:
        settings = real_settings(db, config, run.settings)
        values = checked(replace(RunRequest.repeating(run), settings=settings), config)
    except InputError:  # starting it will say why it cannot
        return False
    try:
        require_allowed(db, config, load_suite(run.suite, settings).settings, values)
    except InputError:
        return True
    return False


def require_allowed(db: Database, config: Config, settings_class: type, settings: dict[str, Any]) -> None:
    """Raises InputError if the settings name a file, an address or a key that the config does not declare."""
    require_declared(settings_class, real_settings(db, config, settings), config.allowed_settings, config.uploads)
