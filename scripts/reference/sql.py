"""sql.md: the views with their columns, and the example queries."""

import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from storage.database import Database
from storage.queries import browsing
from storage.queries.examples import EXAMPLES

from .markup import fenced, table, title

INTRODUCTION = """
Query from the dashboard's SQL page, or with [`inferwatch sql`](commands.md#sql), with or without a running service.
Any DuckDB query that only reads works, and sees every run that has finished.

A query runs in a process of its own, on a read-only copy, with no access to files or the network. It has
[limits](limits.md#sql) on time, memory and rows, and a cut answer says so. For more, open
[a backup](commands.md#backup) with DuckDB 1.4 or later: it has the same views. A query ends at once when you press Stop
or Ctrl-C, run another in the same tab, or leave the page.

In CSV, text that a spreadsheet would run as a formula gets an apostrophe in front. In the page's Parquet download,
numbers, booleans and times keep their types, and the rest is text. Infinity and NaN are null everywhere but on the page
and in its downloads.

## Views

These stay stable across releases; the tables in the schema `store` do not. Times are UTC, and unknown is NULL.
[Settings and metrics](settings.md) lists each suite's samples and details.
"""


def blocks() -> Iterator[str]:
    yield from (title("SQL", "the views and their comments"), INTRODUCTION)
    with tempfile.TemporaryDirectory() as folder, closing(Database(Path(folder))) as db:
        for view in browsing.views(db):
            columns = ((f"`{name}`", kind.lower(), text) for name, kind, text in view.columns)
            yield from (f"### `{view.name}`", view.comment, table(("Column", "Type", "Meaning"), columns))
    yield "## Examples"
    for question, query in EXAMPLES.items():
        yield from (question, fenced("sql", query))
