"""Writes the docs' reference pages from the declarations in the code. A test fails when one is out of date."""

import tempfile
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from fastapi.routing import APIRoute

from bench.runner.executor import MAX_EVENT_BYTES
from bench.runner.logs import MAX_LOG_BYTES
from bench.scheduling.request import MAX_LABELS
from bench.scheduling.run_queue import MAX_QUEUED
from bench.service.api.guard import HEALTH, MAX_BODY_BYTES, MAX_UPLOAD_BYTES
from bench.service.api.prometheus import GAUGES, MAX_SERIES, RECENT
from bench.service.api.routes import router
from bench.service.api.routing import ROLE
from bench.spec.common import BaseSettings, ModelSettings, RunSettings
from bench.spec.environments import EnvironmentKeys
from bench.spec.needs import Needs
from bench.spec.registry import GROUP, load_suite
from bench.spec.servers import Declaration
from bench.spec.settings import MAX_ITEMS, MAX_NUMBER, MAX_TEXT, Setting, as_text, declared
from bench.spec.suite import Suite
from storage.database import Database
from storage.queries import browsing
from storage.queries.examples import EXAMPLES
from storage.records import MAX_LABEL
from storage.sandbox import MAX_AT_ONCE, MAX_ROWS, MAX_SECONDS, QUICK_SECONDS

DOCS = Path(__file__).resolve().parent.parent / "docs"
PROJECT = tomllib.loads((DOCS.parent / "pyproject.toml").read_text())["project"]

INTRODUCTION = f"""\
# Settings and metrics

`scripts/write_reference.py` writes this page from the suites' declarations. [Suites](suites.md) gives the methods,
and [Architecture](architecture.md#what-makes-a-series) the roles. Headline metrics are in bold. Unless a narrower
limit is given, a number is at most {MAX_NUMBER:,}, a list has {MAX_ITEMS} values, and text {MAX_TEXT:,} characters.
"""
API = """\
# The API

`scripts/write_reference.py` writes this page. The API is JSON, on the dashboard's port. Where the service [asks for a
token](operations.md#access), send it as below. An error is `{"error": TEXT}`, with status 400 for wrong input, 401 or
403 for the token, 404, 409 for a decision that another has overtaken, or 500 when nothing could be stored.
`ID` is an id or a name. `GET /api/openapi.json` describes every body and reply.
From Python, [`import inferwatch`](python.md) is simpler.

```sh
curl -H "Authorization: Bearer $INFERWATCH_TOKEN" localhost:8501/api/runs \\
    -d '{"suite": "numerics", "settings": {"dtype": "bfloat16"}, "needs": {"gpu": "H100"}}'
```
"""
SQL = f"""\
# SQL

`scripts/write_reference.py` writes this page. Query from the dashboard's SQL page, or with
`inferwatch sql QUERY [--format table|csv|json]`, with or without a running service. Any DuckDB query that only reads
works, and sees every run that has finished.

A query runs in a process of its own, on a read-only copy, with no access to files or the network. It gets
{MAX_SECONDS:g} s, 1 GB and {MAX_ROWS:,} rows (10,000 on the page); a cut answer says so.
{MAX_AT_ONCE} run at once, and one more that ends within {QUICK_SECONDS:g} s, so long queries do not hold up a
short one. A query ends at once when you press Stop or Ctrl+C, run another in the same tab, or leave the page.
For more, use [a backup](history.md#backing-up).

In CSV, text that a spreadsheet would run as a formula gets an apostrophe in front. In
the page's Parquet, numbers, truth values and times keep their types, and the rest is text. Infinity and NaN are null
everywhere but on the page and in its downloads.

## Views

These stay stable across releases; the tables in the schema `store` do not. Times are UTC, and unknown is NULL.
[Suites](suites.md#raw-records) lists the samples and details.
"""
METRICS = f"""\
## Metrics

`GET /metrics` is for Prometheus, with the viewers' token as its `authorization`. The results are those of the last
{RECENT.days} days, and at most {MAX_SERIES:,} series.
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def settings_table(settings: Iterable[Setting]) -> str:
    def row(setting: Setting) -> Sequence[str]:
        values = ", ".join(setting.choices)
        if setting.minimum is not None:
            values = f"{setting.minimum:,} " + ("or more" if setting.maximum is None else f"to {setting.maximum:,}")
        default = f"`{as_text(setting.default)}`" if setting.default not in ("", ()) else ""
        return (
            f"`{setting.name}`",
            default,
            ("list of " if setting.many else "") + values + (", or `auto`" if setting.takes_auto else ""),
            setting.role,
            setting.help,
        )

    return table(("Setting", "Default", "Values", "Role", "Meaning"), map(row, settings))


def suite_sections(suite: Suite[Any], title: str, common: dict[str, Setting]) -> Iterator[str]:
    yield f"## {title}\n\n{suite.question}\n"
    yield settings_table(each for name, each in declared(suite.settings).items() if each != common.get(name))
    rows = (
        (f"**`{m.name}`**" if m.headline else f"`{m.name}`", m.unit, m.better or "", m.judge or "", m.definition)
        for m in suite.metrics
    )
    yield table(("Metric", "Unit", "Better", "Judged as", "Definition"), rows)


def sections() -> Iterator[str]:
    base, in_process = declared(BaseSettings), declared(RunSettings)
    yield from (INTRODUCTION, "## Every run\n", settings_table(base.values()))
    yield from ("## Every run in process\n", settings_table(declared(ModelSettings).values()))
    for suite in map(load_suite, PROJECT["entry-points"][GROUP]):
        yield from suite_sections(suite, suite.name, in_process)
        if suite.served:
            yield from suite_sections(suite.served, f"{suite.name} on a server", base)
    yield from ("## What a benchmark needs of a worker\n", settings_table(declared(Needs).values()))
    yield from ("## A server's declaration\n", settings_table(declared(Declaration).values()))
    yield from ("## An environment's declaration\n", settings_table(declared(EnvironmentKeys).values()))


def api() -> Iterator[str]:
    yield API
    rows = (
        (
            f"`{min(each.methods or ())} /api{each.path.format(id='ID')}`",
            "none" if f"/api{each.path}" == HEALTH else (each.openapi_extra or {})[ROLE],
            " ".join(each.description.split()),
        )
        for each in router.routes
        if isinstance(each, APIRoute) and each.include_in_schema
    )
    yield table(("Route", "Token", "Does"), rows)
    limits = {
        "A request's body": f"{MAX_BODY_BYTES >> 20} MB (413)",
        "An import's body": f"{MAX_UPLOAD_BYTES >> 30} GB (413)",
        "Queued runs; schedules may add one for each benchmark": f"{MAX_QUEUED:,} (429)",
        "A run's labels": f"{MAX_LABELS}, of {MAX_LABEL} characters each",
        "A run's log": f"{MAX_LOG_BYTES >> 20} MB, after which it is cut",
        "A run's records": f"{MAX_EVENT_BYTES >> 30} GB",
        "Settings": "[Each has its own](reference.md)",
    }
    yield from ("## Limits\n", table(("Of", "At most"), limits.items()), METRICS)
    yield table(
        ("Gauge", "Labels", "Meaning"),
        ((f"`inferwatch_{name}`", ", ".join(labels), help) for name, (help, labels) in GAUGES.items()),
    )


def sql() -> Iterator[str]:
    yield SQL
    with tempfile.TemporaryDirectory() as folder, closing(Database(Path(folder))) as db:
        for view in browsing.views(db):
            yield f"### `{view.name}`\n\n{view.comment}\n"
            yield table(
                ("Column", "Type", "Meaning"), ((f"`{name}`", kind.lower(), text) for name, kind, text in view.columns)
            )
    yield "## Examples\n"
    yield from (f"{title}\n\n```sql\n{query}\n```\n" for title, query in EXAMPLES.items())


def pages() -> dict[Path, str]:
    parts = {"reference.md": sections(), "api.md": api(), "sql.md": sql()}
    return {DOCS / name: "\n".join(each) for name, each in parts.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
