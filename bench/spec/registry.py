"""Finds suites by entry point. The built-in ones register as outside ones do."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from bench.spec.errors import InputError, unknown
from bench.spec.suite import Metric, Suite
from storage.records import Run

GROUP = "inferwatch.suites"


@cache
def _entries() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=GROUP)}


def suite_names() -> list[str]:
    return sorted(_entries())


def suite_source(name: str) -> str:
    """The "module:attribute" that declares the suite."""
    if name not in _entries():
        raise unknown("suite", name, suite_names())
    return _entries()[name].value


def load_suite(name: str, settings: Mapping[str, object] | None = None) -> Suite[Any]:
    """With settings, the form of it that they ask for."""
    return _declaration(name, suite_source(name)).form_for(settings or {})


@cache
def _declaration(name: str, source: str) -> Suite[Any]:
    try:
        suite: Suite[Any] = _entries()[name].load()
    except (ImportError, AttributeError) as error:
        raise InputError(f"suite {name!r} cannot be loaded from {source}: {error}. Reinstall it.") from error
    return suite


def find_metric(run: Run, name: str, params: Collection[str] = ()) -> Metric:
    """A metric's declaration at those parameters, or a bare one for results whose suite is no longer installed."""
    with contextlib.suppress(InputError):
        suite = load_suite(run.suite, run.settings)
        if metric := suite.metric(name):
            return replace(metric, headline=False, judge=None) if set(params) & set(suite.breakdowns) else metric
    return Metric(name, name, "", None, None, "", headline=True)
