"""A query's answer for the terminal, for downloads and for pandas."""

import csv
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING

from bench.spec.errors import InputError
from storage.sandbox import MAX_ROWS, Answer, Poll, QueryError, run_query

if TYPE_CHECKING:
    import pandas

_ARROW_TYPES = {"DOUBLE": "float64", "FLOAT": "float64", "DECIMAL": "float64", "BOOLEAN": "bool", "DATE": "date32"}


def answer_query(
    snapshot: Path, sql: str, max_rows: int = MAX_ROWS, *, poll: Poll | None = None, only_finite: bool = True
) -> Answer:
    try:
        return run_query(snapshot, sql, max_rows, poll=poll, only_finite=only_finite)
    except QueryError as error:
        raise InputError(str(error)) from None


def cell_text(cell: object) -> str:
    return cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False)


def as_frame(answer: Answer) -> "pandas.DataFrame":
    """Times become timestamps in UTC, and JSON becomes dicts and lists. A whole number that is unknown is NA."""
    import pandas

    def column(index: int) -> "pandas.Series":
        cells, kind = pandas.Series([row[index] for row in answer.rows], dtype=object), answer.types[index]
        if kind.startswith(("TIMESTAMP", "DATE")) and not kind.endswith("]"):
            return pandas.to_datetime(cells, format="ISO8601", utc=kind != "DATE")
        if _ARROW_TYPES.get(kind.partition("(")[0]) == "float64" and not kind.endswith("]"):
            return cells.astype("float64")
        return cells.convert_dtypes() if kind.endswith(("INT", "INTEGER")) and cells.hasnans else cells.infer_objects()

    return pandas.DataFrame({name: column(index) for index, name in enumerate(answer.columns)})


def as_parquet(answer: Answer) -> bytes:
    """Numbers, truth values and times keep their types. The rest is text, and nested values are JSON."""
    import pyarrow.parquet

    def column(index: int) -> object:
        cells, kind = [row[index] for row in answer.rows], answer.types[index].partition("(")[0]
        texts = pyarrow.array([None if cell is None else cell_text(cell) for cell in cells], pyarrow.string())
        zone = {"TIMESTAMP": None, "TIMESTAMP WITH TIME ZONE": "UTC"}
        wanted = pyarrow.timestamp("us", zone[kind]) if kind in zone else _ARROW_TYPES.get(kind, "string")
        try:
            return texts.cast("int64" if kind.endswith(("INT", "INTEGER")) else wanted)
        except pyarrow.ArrowInvalid:  # such as a number of over 64 bits
            return texts

    table = pyarrow.table({name: column(index) for index, name in enumerate(answer.columns)})
    pyarrow.parquet.write_table(table, content := io.BytesIO())
    return content.getvalue()


def as_csv(answer: Answer) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def safe(cell: object) -> str:
        if isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))):
            return f"'{cell}"
        return "" if cell is None else cell_text(cell)

    text = io.StringIO()
    csv.writer(text).writerows([safe(cell) for cell in row] for row in (answer.columns, *answer.rows))
    return text.getvalue()
