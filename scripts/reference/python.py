"""python.md: all that `inferwatch` exports."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, fields
from typing import Any

import inferwatch as iw
from bench.measure import intervals
from bench.spec.registry import GROUP

from .markup import fenced, names, table, title
from .settings import judges_table, roles_table
from .source import doc, field_comments, signature

METHODS = {
    "Running": ("run", "submit", "wait", "cancel", "upload"),
    "Experiments": (
        *("compare", "compare_runs", "choose", "bisect"),
        *("start_experiment", "get_experiment", "experiments", "cancel_experiment"),
    ),
    "History": (
        *("sql", "query", "runs", "get_run", "log", "series", "exclude", "report"),
        *("imports", "remove_import", "backup", "prune"),
    ),
    "Alerts": ("incidents", "get_incident", "decide", "alerts", "triage"),
    "Schedules and workers": (
        *("benchmarks", "save_schedule", "saved_schedules", "remove_schedule", "pause"),
        *("workers", "forget_worker", "status", "check_health"),
    ),
}
RECORDS = (
    *(iw.RunRecord, iw.RunResult, iw.RunSummary, iw.SeriesRecord, iw.Comparison, iw.Choice, iw.Bisection),
    *(iw.ExperimentRecord, iw.Incident, iw.Alert, iw.Decision, iw.SavedSchedule),
)
REQUESTS = (iw.RunRequest, iw.CompareRequest, iw.ChooseRequest, iw.BisectRequest, iw.ConfirmRequest, iw.ReportRequest)
ESTIMATES = ("median", "percentile", "mean", "proportion", "share", "paired_ratio", "ratio_of_sums")

SUITE = f"""
A suite is a Python module that imports only `inferwatch`. Register its `Suite` in the entry-point group `{GROUP}`,
under the suite's name. [Write a suite](../how-to/write-a-suite.md) has a whole example.

{fenced("toml", f'[project.entry-points."{GROUP}"]', 'prefix-cache = "prefix_cache:SUITE"')}

Install it beside Inferwatch and on each worker, and restart the service after each change. A mistake in its
declaration is reported at its first use, and by `inferwatch doctor`; other suites still work.

A run in process with `environment=NAME` uses that environment's Python, so install the suite there too. It needs numpy,
but not Inferwatch: the run supplies `import inferwatch`. A run on a server always uses Inferwatch's own Python.
"""
SETTINGS = """
Settings are a `@dataclass(frozen=True, kw_only=True)` on one of these bases, with a `setting(…)` for each field.
A suite cannot declare `url` or `server` itself.
"""
PRIVATE = """
With `keep_text=false`, every string in a detail is hashed, except in the fields `error`, `verdict` and
`finish_reason`. Put token ids in a field named `tokens`, which is hashed as a whole. The hash of a short text could
be looked up, so these become `hidden`: the fields in `short_texts`; `expected`, `extracted` and `votes`; and the
tokens in a list of pairs of a token and a number.
"""


def _calls(functions: Iterable[Callable[..., Any]], prefix: str = "") -> str:
    return "\n".join(f"- `{signature(each, prefix)}`<br>{' '.join(doc(each).split())}" for each in functions)


def _methods(cls: type, prefix: str, *methods: str) -> str:
    return _calls((getattr(cls, name) for name in methods), prefix)


def _field_names(cls: type) -> str:
    return ", ".join(f"`{each.name}`" for each in fields(cls))


def _records(*classes: type) -> str:
    rows = ((f"`{each.__name__}`", " ".join(doc(each).split()), _field_names(each)) for each in classes)
    return table(("Record", "Meaning", "Fields"), rows)


def _declaration(cls: type) -> Iterator[str]:
    comments = field_comments(cls)
    rows = (
        (f"`{each.name}`", "required" if each.default is MISSING else f"`{each.default!r}`", comments[each.name])
        for each in fields(cls)
    )
    yield from (f"### {cls.__name__}", doc(cls), table(("Field", "Default", "Meaning"), rows))


def _client() -> Iterator[str]:
    yield from ("## Client", _calls([iw.connect], "inferwatch."), doc(iw.Client))
    for heading, methods in METHODS.items():
        yield from (f"### {heading}", _methods(iw.Client, "", *methods))
    yield from (
        "### Records",
        "Records are frozen dataclasses.",
        _records(*RECORDS),
        _calls([iw.to_json], "inferwatch."),
    )
    yield "Requests have the fields of the [API's](api.md) bodies."
    yield table(("Request", "Fields"), ((f"`{each.__name__}`", _field_names(each)) for each in REQUESTS))


def _suite() -> Iterator[str]:
    yield from ("## Writing a suite", SUITE)
    yield from _declaration(iw.Suite)
    yield table(("`Ability`", "The suite needs"), ((f"`{each.name}`", each.value) for each in iw.Ability))
    yield from _declaration(iw.Metric)
    yield judges_table()
    yield from ("### Settings", SETTINGS)
    bases = (iw.ServedSettings, iw.RunSettings, iw.BaseSettings)
    yield table(("Base", "Meaning"), ((f"`{each.__name__}`", doc(each)) for each in bases))
    yield _calls([iw.setting, iw.prompts_setting])
    yield from (f"`role` is {names(f'Role.{each.name}' for each in iw.Role)}.", roles_table())
    yield from ("### Context", doc(iw.Context))
    yield _methods(iw.Context, "bench.", "cases", "interleave", "timed", "facts", "warn", "progress")
    yield from ("### Sending requests", _calls([iw.served_model]), f"`model` is a `ServedModel`. {doc(iw.ServedModel)}")
    yield from (_methods(iw.ServedModel, "model.", "generate", "generate_all"), _records(iw.Answer))
    yield from ("### Samples and results", _records(iw.Sample, iw.Detail, iw.Result, iw.Check, iw.Caution, iw.Resolved))
    yield from ("`Finding` is the type of all that `summarise` yields.", _calls([iw.values, iw.by_case, iw.conclusion]))
    yield from (
        PRIVATE,
        f"`Results`: {doc(iw.Results)}",
        _methods(iw.Results, "results.", "known", "at", "headlines", "words"),
    )
    yield "### Intervals"
    yield (
        "`inferwatch.intervals` gives estimates with 95% intervals. Too few samples give no interval. "
        f"An `Estimate` has {names(intervals.Estimate._fields, 'and')}."
    )
    estimators = [getattr(intervals, name) for name in ESTIMATES]
    yield _calls(estimators, "intervals.") + "\n" + _methods(intervals.Estimate, "estimate.", "result")


def blocks() -> Iterator[str]:
    yield title("The Python package", "its docstrings and signatures")
    yield "All of these names are in `inferwatch`. [Use it from Python](../how-to/python.md) has examples."
    yield from _client()
    yield from _suite()
    errors = (iw.InputError, iw.Conflict, iw.RunError, iw.StorageError)
    yield "## Errors"
    yield table(
        ("Error", "Base", "Raised for"), ((f"`{e.__name__}`", f"`{e.__mro__[1].__name__}`", doc(e)) for e in errors)
    )
