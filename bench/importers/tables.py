"""One reader takes all tables: JSONL, JSON, CSV, TSV and Parquet.

Text may be UTF-8 or UTF-16, with or without a byte-order mark, with any line ending, and gzipped. Cells may be
separated by commas, semicolons, tabs or bars. Columns may be in any order and letter case. Blank rows, and a title or a
log above the header, are skipped. Spreadsheet files and legacy code pages are refused: save them as CSV in UTF-8.

In CSV, spaces after the separator are dropped if the header has them too, or if a quote follows. If every line ends in
CRLF, line breaks within a cell are read as LF.
"""

import csv
import gzip
import io
import json
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bench.importers import limits
from bench.importers.cells import as_written
from bench.spec.errors import InputError

_DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 500
_MAX_LABEL = 60
_FENCE = "```"  # around a table that was copied from Markdown
# A line of a log may start with a bracket too.
_JSON_START = re.compile(r'^[ \t]*(\{\s*["}]|\[\s*[{"\]])', re.MULTILINE)


class NoColumnError(InputError):
    """The file names none of the wanted columns. Some formats have no header."""


@dataclass(frozen=True)
class Row:
    place: str  # "line 3" or "row 3", for messages
    cells: dict[str, Any]  # by column name in lower case
    delimiter: str = ""  # of the table that it is from

    def whole(self, *columns: str) -> str:
        """The first of these columns that has something in it, byte for byte."""
        for column in columns:
            value = self.cells.get(column)
            if isinstance(value, list) and len(value) == 1:
                value = value[0]
            if isinstance(value, list | dict) and value:
                raise InputError(f"{self.place} has a list or an object for its {column}. Give one text.")
            if isinstance(value, str | int | float) and str(value).strip():
                return str(value)
        return ""

    def text(self, *columns: str) -> str:
        return self.whole(*columns).strip()

    def label(self, *columns: str) -> str:
        """In one spelling, so that a category is not split by how it was typed. Of several, the first."""
        if self.cells.keys().isdisjoint(columns):
            return ""
        values = (value[0] if isinstance(value, list) and value else value for value in map(self.cells.get, columns))
        texts = (str(value).strip() for value in values if isinstance(value, str | int | float))
        text = unicodedata.normalize("NFKC", next(filter(None, texts), ""))
        return " ".join(text.casefold().split()).rstrip(".")[:_MAX_LABEL]


def read_text(path: Path) -> str:
    return limits.few_lines(decode(read_bytes(path)))


def read_rows(path: Path, keys: Collection[str], lines_as: str | None = None) -> list[Row]:
    """The rows of a table that has one of the columns `keys`. Blank rows are left out.

    A .txt file is read as one row a line, into the column `lines_as`, where that is given.
    """
    content, delimiter = read_bytes(path), ""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if content.startswith(b"PAR1"):
        records = _parquet(content)
    elif content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("this is a spreadsheet or an archive. Save the table as CSV.")
    elif lines_as and suffix in (".txt", ""):
        records = ((f"line {n}", line) for n, line in enumerate(limits.few_lines(decode(content)).split("\n"), 1))
    elif (text := decode(content)) and (suffix in (".json", ".jsonl", ".ndjson") or is_json(text, keys)):
        records = _json(text, keys, is_lines=suffix in (".jsonl", ".ndjson"))
    else:
        table = Table(text, keys)
        delimiter = table.delimiter
        written = as_written(content, delimiter, table.rows())
        records = ((f"line {line}", dict(zip(table.header, cells, strict=False))) for line, cells in written)
    rows = [row for place, record in limits.few_rows(records) if (row := _row(place, record, lines_as, delimiter))]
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


def _row(place: str, record: object, lines_as: str | None, delimiter: str) -> Row | None:
    if isinstance(record, str) and lines_as:
        record = {lines_as: record}
    if not isinstance(record, dict):
        raise InputError(f"{place} is not a JSON object with named fields.")
    if all(value is None or not str(value).strip() for value in record.values()):
        return None
    return Row(place, {column_name(name): value for name, value in record.items() if name.strip()}, delimiter)


def column_name(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def read_bytes(path: Path, limit: int = limits.MAX_BYTES) -> bytes:
    return b"".join(unpacked(path, limit))


def unpacked(path: Path, limit: int) -> Iterator[bytes]:
    """The file's content in pieces, up to a limit that also holds for a pipe and for what gzip has packed."""
    with _opened(path) as source:
        size = 0
        while piece := source.read(1 << 20):
            size += len(piece)
            yield piece
            limits.check_size(max(size, path.stat().st_size), limit)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the file cannot be read ({getattr(error, 'strerror', None) or error}).") from None


def decode(content: bytes, errors: str = "strict") -> str:
    try:
        text = content.decode(json.detect_encoding(content), errors)
    except UnicodeDecodeError as error:
        raise _not_text(error) from None
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def stream_lines(path: Path) -> Iterator[str]:
    """The lines of a text that may be too large to hold."""
    count = 0
    with _opened(path) as file, io.TextIOWrapper(file, json.detect_encoding(file.peek(4))) as text:
        try:
            while line := text.readline(limits.MAX_LINE).rstrip("\x1a"):
                count += 1
                if len(line) == limits.MAX_LINE:
                    raise InputError(f"line {count} has over {limits.MAX_LINE:,} characters. Shorten it.")
                yield line
        except UnicodeDecodeError as error:
            raise _not_text(error, count) from None


def _not_text(error: UnicodeDecodeError, lines_before: int = 0) -> InputError:
    line = lines_before + error.object.count(b"\n", 0, error.start) + 1
    return InputError(f"line {line} is not UTF-8 or UTF-16 text. Save the file as UTF-8.")


def is_json(text: str, keys: Collection[str]) -> bool:
    """Whether JSON starts near the top, with no table's header above it."""
    if not (start := _JSON_START.search(text, 0, 1 << 20)):
        return False
    return not _find_header(text[: start.start()].split("\n"), keys)


def json_values(text: str, *, among_logs: bool = False) -> Iterator[tuple[int, Any]]:
    """Each value with its line. Lines of a log may stand above the first, or with `among_logs` anywhere."""
    limits.check_json_text(text)
    decoder, position, line, is_first = json.JSONDecoder(), 0, 1, True
    while (start := _skip_space(text, position)) < len(text):
        if is_first or among_logs:
            following = _JSON_START.search(text, text.rfind("\n", 0, start) + 1 if is_first else start)
            end = following.start(1) if following else len(text)
            # What is skipped must not be the rest of a damaged value.
            if (following or not is_first) and text[start] not in '{"' and '":' not in text[start:end]:
                start = end
        if start == len(text):
            return
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(f"line {error.lineno} is not valid JSON: {error.msg}.") from None
        except (RecursionError, ValueError):
            raise InputError(f"line {line} is nested too deeply, or holds too long a number.") from None
        limits.check_json_value(value, f"line {line}")
        yield line, value
        line, is_first = line + text.count("\n", start, position), False


def _json(text: str, keys: Collection[str], is_lines: bool) -> Iterator[tuple[str, object]]:
    """A list, an object around one list of objects, or one value after another."""
    values = list(json_values(limits.few_lines(text)))
    only = values[0][1] if len(values) == 1 else None
    if isinstance(only, list) and (lines := _item_lines(text, values[0][0], len(only))):
        return ((f"line {line}", value) for line, value in zip(lines, only, strict=True))
    if isinstance(only, dict):
        only = _wrapped(only, keys, is_lines)
    if isinstance(only, list):
        return ((f"row {n}", value) for n, value in enumerate(only, 1))
    return ((f"line {line}", value) for line, value in values)


def _item_lines(text: str, line: int, count: int) -> list[int]:
    """Where each item of the list that opens on that line starts. It is empty if two items share a line."""
    decoder, position, lines = json.JSONDecoder(), 0, list[int]()
    for _ in range(line - 1):
        position = text.index("\n", position) + 1
    counted, position = position, text.index("[", position)
    for _ in range(count):
        start = _skip_space(text, _skip_space(text, position) + 1)  # past the bracket or a comma
        line, counted = line + text.count("\n", counted, start), start
        if line in lines[-1:]:
            return []
        lines.append(line)
        position = decoder.raw_decode(text, start)[1]
    return lines if count > 1 or "\n" in text.strip() else []


def _wrapped(outer: dict[str, Any], keys: Collection[str], is_lines: bool) -> list[Any] | None:
    """The rows inside an object, or None if the object is a row itself."""
    lists = [(name, v) for name, v in outer.items() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(lists) != 1:
        return None
    name, rows = lists[0]
    # A whole file may have an id and a title too.
    own = {column_name(each) for each in outer if each != name} & set(keys) - {"id", "title"}
    inner = set(map(column_name, rows[0])) & set(keys)
    if column_name(name) in keys and (not inner or rows[0].keys() & {"role", "from"}):  # such as a request's messages
        return None
    if not own:
        return rows
    if is_lines or next(key for key in keys if key in own | inner) not in inner:
        return None
    raise InputError(f"the object may be one row, or hold the rows in its {name}. Save a list of rows, as [{{…}}].")


def _skip_space(text: str, position: int) -> int:
    while position < len(text) and text[position].isspace():
        position += 1
    return position


class Table:
    """Delimited text, from the first line that names one of `keys`, or with `every` all of them."""

    def __init__(self, text: str | Iterator[str], keys: Collection[str], *, every: bool = False) -> None:
        lines = _lines(limits.few_lines(text)) if isinstance(text, str) else text
        top = list(islice(lines, MAX_TITLE_LINES))
        if not (found := _find_header(top, keys, every)):
            raise _no_column(keys, "Add a header line that names it.")
        self._skipped, self.delimiter = found
        self._is_fenced = any(line.startswith(_FENCE) for line in top[: self._skipped])
        limits.check_columns(top[self._skipped].rstrip(self.delimiter + "\n").count(self.delimiter) + 1)
        csv.field_size_limit(limits.MAX_BYTES)
        lines = chain(top[self._skipped :], lines)
        self._reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        with self._explained():
            self._header = next(self._reader)
        self.header = list(map(column_name, self._header))
        if twice := [name for name, count in Counter(self.header).items() if name and count > 1]:
            raise InputError(f"two columns are named {twice[0]}. Rename or remove one.")

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each with its line. Blank ones are left out, and so is the header where joined files repeat it."""
        reader, width = self._reader, len(self.header)
        with self._explained():
            for cells in reader:
                line = self._skipped + reader.line_num
                if len(cells) > width and "".join(cells[width:]).strip():
                    raise InputError(
                        f"line {line} has more cells than the header. Put quotes around text with {self.delimiter!r}."
                    )
                if "".join(cells).strip() and cells != self._header and not (self._is_fenced and cells == [_FENCE]):
                    yield line, cells

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except csv.Error as error:
            line = self._skipped + self._reader.line_num
            raise InputError(f"line {line} is not valid CSV: {error}. Check its quotes.") from None


def _lines(text: str) -> Iterator[str]:
    """Without a copy of it all, which StringIO would make at four bytes a character."""
    return (match[0] for match in re.finditer(r".*\n|.+", text))


def _find_header(lines: Iterable[str], keys: Collection[str], every: bool = False) -> tuple[int, str] | None:
    """How many lines precede the one that names a known column, and the delimiter that shows it."""
    enough = all if every else any
    for skipped, line in enumerate(line[:100_000] for line in islice(lines, MAX_TITLE_LINES)):
        if not enough(key.partition("_")[0] in line.lower() for key in keys):
            continue
        for delimiter in _DELIMITERS:
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            found = set(map(column_name, names[: limits.MAX_COLUMNS]))
            if enough(key in found for key in keys):
                return skipped, delimiter
    return None


def _parquet(content: bytes) -> Iterator[tuple[str, object]]:
    import pyarrow.parquet

    try:
        limits.check_parquet(content)
        records = pyarrow.parquet.read_table(io.BytesIO(content)).to_pylist()
    except (OSError, KeyError, ValueError, OverflowError, pyarrow.ArrowException) as error:
        raise InputError(f"the Parquet file is damaged: {error}") from None
    return ((f"row {n}", record) for n, record in enumerate(records, 1))


def _no_column(keys: Collection[str], advice: str) -> InputError:
    return NoColumnError(f"the file needs a column named {' or '.join(keys)}. {advice}")
