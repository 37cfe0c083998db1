"""Finds suites by entry point. The built-in ones register as outside ones do."""

import contextlib
from collections.abc import Collection, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from bench.spec.errors import InputError, unknown
from bench.spec.imported import OF_OTHER_TOOLS, PLAIN_SUITE
from bench.spec.suite import Metric, Suite
from bench.spec.validation import check_suite
from storage.records import Better, Run, Series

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
    """The suite, or with `settings` the form of it that they ask for."""
    return _declaration(name, suite_source(name)).form_for(settings or {})


def usable_suites() -> dict[str, Suite[Any]]:
    """The suites that load, by name. `doctor` says what is wrong with the others."""
    found = {}
    for name in suite_names():
        with contextlib.suppress(InputError):
            found[name] = load_suite(name)
    return found


@cache
def _declaration(name: str, source: str) -> Suite[Any]:
    try:
        suite: Suite[Any] = _entries()[name].load()
        check_suite(name, suite)
    except InputError as error:
        raise InputError(f"suite {name!r} at {source} is declared wrongly: {error}") from error
    except (ImportError, AttributeError) as error:
        raise InputError(f"suite {name!r} cannot be loaded from {source}: {error}. Reinstall it.") from error
    except Exception as error:  # a plug-in's fault must not stop the service
        raise InputError(f"suite {name!r} cannot be loaded from {source}: {type(error).__name__}: {error}") from error
    return suite


def find_metric(run: Run, name: str, params: Collection[str] = ()) -> Metric:
    """A metric's declaration at those parameters, or a bare one for results whose suite is no longer installed."""
    if run.origin == "import":
        return _imported(run, name, *run.units.get(name, ("", None)))
    with contextlib.suppress(InputError):
        if metric := load_suite(run.suite, run.settings).metric(name, params):
            return metric
    return Metric(name, name, "", None, None, "", headline=True)


def metric_of(run: Run, series: Series) -> Metric:
    """The metric of a series of that run's workload. The run itself may have no result in the series."""
    if run.origin == "import":
        return _imported(run, series.metric, series.unit, series.better)
    return find_metric(run, series.metric, series.params)


def tool_metric(name: str) -> Metric | None:
    """The metric that another tool's figure of this name is imported as."""
    served = load_suite("throughput").served
    return OF_OTHER_TOOLS.get(name) or (served.metric(name) if served else None)


def _imported(run: Run, name: str, unit: str, better: Better | None) -> Metric:
    known = tool_metric(name)
    if known and run.suite != PLAIN_SUITE:
        return known
    label = known.label if known else name  # a plain file says for itself what its unit and its direction are
    return Metric(name, label, unit, better, "timing" if better else None, "From an imported file.", headline=True)
