"""The one reader for users' tables: JSONL, JSON, CSV, TSV, Parquet and plain lines, as people save them."""

import codecs
import csv
import gzip
import io
import json
import unicodedata
import zlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.spec.errors import InputError

MAX_BYTES = 100 << 20
_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
_MAX_LABEL = 60


class NoColumnError(InputError):
    """The file names none of the wanted columns. Some formats have no header."""


@dataclass(frozen=True)
class Row:
    place: str  # "line 3" or "row 3", for messages
    cells: dict[str, Any]  # by column name in lower case

    def text(self, *columns: str) -> str:
        """The first of these columns that has something in it."""
        for column in columns:
            value = self.cells.get(column)
            if isinstance(value, list) and value:  # the turns of a conversation
                value = value[0]
            if isinstance(value, str | int | float) and str(value).strip():
                return str(value).strip()
        return ""

    def label(self, *columns: str) -> str:
        """In one spelling, so that a category is not split by how it was typed."""
        text = unicodedata.normalize("NFKC", self.text(*columns))
        return " ".join(text.casefold().split()).rstrip(".")[:_MAX_LABEL]


def read_text(path: Path) -> str:
    return _decode(_read_bytes(path))


def read_rows(path: Path, keys: Collection[str], lines_as: str | None = None) -> list[Row]:
    """The rows of a table that has one of the columns `keys`. Blank rows are left out.

    A .txt file is read as one row a line, into the column `lines_as`, where that is given.
    """
    content = _read_bytes(path)
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if content.startswith(b"PAR1"):
        records = _parquet(content)
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("this is a spreadsheet or an archive. Save the table as CSV.")
    elif lines_as and suffix in (".txt", ""):
        records = ((f"line {n}", line) for n, line in enumerate(_decode(content).split("\n"), 1))
    elif suffix in (".json", ".jsonl", ".ndjson") or _decode(content).lstrip().startswith(("{", "[")):
        records = _json(_decode(content))
    else:
        records = _delimited(_decode(content), keys)
    rows = [row for place, record in records if (row := _row(place, record, lines_as))]
    if not rows:
        raise InputError("the file has no rows.")
    column_of(rows, keys)
    return rows


def column_of(rows: Sequence[Row], keys: Collection[str]) -> str:
    """The first of these columns that the table has."""
    for key in keys:
        if any(key in row.cells for row in rows):
            return key
    raise _no_column(keys, f"It has: {', '.join(rows[0].cells)} ({rows[0].place}).")


def _row(place: str, record: object, lines_as: str | None) -> Row | None:
    if isinstance(record, str) and lines_as:
        record = {lines_as: record}
    if not isinstance(record, dict):
        raise InputError(f"{place} is not a JSON object with named fields.")
    if all(value is None or not str(value).strip() for value in record.values()):
        return None
    return Row(place, {_column(name): value for name, value in record.items()})


def _column(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if content.startswith(b"\x1f\x8b") and len(content) <= MAX_BYTES:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(MAX_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the file cannot be read ({getattr(error, 'strerror', None) or error}).") from None
    if len(content) > MAX_BYTES:
        raise InputError(f"the file is over {MAX_BYTES >> 20} MB. Use a part of it.")
    return content


def _decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in content[:2]:
        encoding = "utf-16-le" if content[0] else "utf-16-be"
    else:
        encoding = "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:  # which of the legacy code pages it is would be a guess
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"line {line} is not UTF-8 or UTF-16 text. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def _json(text: str) -> Iterator[tuple[str, object]]:
    """A list, an object around one list of objects, or one value after another."""
    decoder, position, line = json.JSONDecoder(), 0, 1
    values: list[tuple[str, object]] = []
    while (start := _skip_space(text, position)) < len(text):
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise InputError(f"line {line} is nested too deeply, or holds too long a number.") from None
        values.append((f"line {line}", value))
        line += text.count("\n", start, position)
    only = values[0][1] if len(values) == 1 else None
    if isinstance(only, dict):
        tables = [v for v in only.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        only = tables[0] if len(tables) == 1 else None
    return ((f"row {n}", value) for n, value in enumerate(only, 1)) if isinstance(only, list) else iter(values)


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


def _delimited(text: str, keys: Collection[str]) -> Iterator[tuple[str, object]]:
    csv.field_size_limit(MAX_BYTES)
    lines = io.StringIO(text).readlines()
    skipped, delimiter = _find_header(lines, keys)
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = next(reader)
        for cells in reader:
            place = f"line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise InputError(f"{place} has more cells than the header. Put quotes around text with {delimiter!r}.")
            if cells != header:  # files that were joined repeat it
                yield place, {name: cell for name, cell in zip(header, cells, strict=False) if name.strip()}
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num} is not valid CSV: {error}. Check its quotes.") from None


def _find_header(lines: list[str], keys: Collection[str]) -> tuple[int, str]:
    """How many lines precede the one that names a known column, and the delimiter that shows it."""
    for skipped, line in enumerate(lines[:_MAX_TITLE_LINES]):
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(_column(name) in keys for name in names):
                return skipped, delimiter
    raise _no_column(keys, "Add a header line that names it.")


def _parquet(content: bytes) -> Iterator[tuple[str, object]]:
    import pyarrow.parquet

    try:
        records = pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist()
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"the Parquet file is damaged: {error}") from None
    return ((f"row {n}", record) for n, record in enumerate(records, 1))


def _no_column(keys: Collection[str], advice: str) -> InputError:
    return NoColumnError(f"the file needs a column named {' or '.join(keys)}. {advice}")
