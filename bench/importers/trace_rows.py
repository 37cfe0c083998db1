"""A trace's rows, one at a time, since the file may be too large to hold."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

from pydantic_core import SchemaValidator, core_schema, from_json

from bench.importers import limits
from bench.importers.tables import Table, column_name, is_json, read_rows, stream_lines, unpacked
from bench.spec.errors import InputError

_TOP_LINES = 20
_BINARY = (b"PAR1", b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # Parquet and spreadsheets

Cells = dict[str, Any]  # by column name in lower case
TraceRow = tuple[str, Cells, Any]  # its place, its cells, and a compact form from which `expand` gives all cells


@dataclass(frozen=True)
class TraceRows:
    first: TraceRow | None
    rest: Callable[[Collection[str]], Iterator[TraceRow]]  # with at least these of the first row's columns
    expand: Callable[[Any], Cells] = dict
    delimiter: str = ""


def trace_rows(path: Path, keys: Collection[str], texts: Collection[str]) -> TraceRows:
    """JSON lines and tables of numbers are streamed. Any other form, or a pipe, is read whole within the usual limits.

    The file needs one of the columns `keys`. `texts` are those whose cells must stay byte for byte.
    """
    if path.is_file() and not next(unpacked(path, limits.MAX_BYTES), b"").startswith(_BINARY):
        rest = stream_lines(path)
        top = list(islice(rest, _TOP_LINES))
        lines, filled = chain(top, rest), [line for line in top if line.strip()]
        if len(filled) > 1 and _is_json_object(filled[0]):
            return _json_file(lines)
        if filled and not is_json("".join(top), keys):
            table = Table(lines, keys)
            if set(texts).isdisjoint(table.header):
                return _with_all_cells(_table_rows(table), table.delimiter)
    whole = read_rows(path, keys)
    return _with_all_cells(((row.place, row.cells, row.cells) for row in whole), whole[0].delimiter)


def _with_all_cells(rows: Iterator[TraceRow], delimiter: str) -> TraceRows:
    return TraceRows(next(rows, None), lambda _: rows, delimiter=delimiter)


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _json_file(lines: Iterator[str]) -> TraceRows:
    numbered = enumerate(lines, 1)
    first = next(filter(None, starmap(_json_row, numbered)), None)

    def rest(columns: Collection[str]) -> Iterator[TraceRow]:
        """Making Python's values of the other cells, such as hash_ids, would take half of the time."""
        assert first is not None
        spelt = {column_name(name): name for name in from_json(first[2].lstrip("\ufeff"))}
        fields = {
            name: core_schema.typed_dict_field(core_schema.any_schema(), validation_alias=spelt[name])
            for name in columns
        }
        some_cells = SchemaValidator(core_schema.typed_dict_schema(fields)).validate_json
        for number, line in numbered:
            try:
                yield f"line {number}", some_cells(line), line
            except ValueError:  # it is blank, wrong or spelt otherwise
                if row := _json_row(number, line):
                    yield row

    return TraceRows(first, rest, _json_cells)


def _json_row(number: int, line: str) -> TraceRow | None:
    try:
        return (f"line {number}", cells, line) if not line.isspace() and (cells := _json_cells(line)) else None
    except ValueError as error:
        raise InputError(f"line {number} is not valid JSON: {str(error).partition(' at line ')[0]}.") from None
    except TypeError:
        raise InputError(f"line {number} is not a JSON object with named fields.") from None


def _json_cells(line: str) -> Cells:
    record = from_json(line.lstrip("\ufeff"))  # twice as fast as json.loads
    if type(record) is not dict:
        raise TypeError
    names = _tidy_names(tuple(record))
    return dict(zip(names, record.values(), strict=True)) if names else record


@lru_cache(maxsize=256)
def _tidy_names(names: tuple[str, ...]) -> tuple[str, ...] | None:
    """None if they are tidy already."""
    tidy = tuple(map(column_name, names))
    return None if tidy == names else tidy


def _table_rows(table: Table) -> Iterator[TraceRow]:
    for line, values in table.rows():
        cells = dict(zip(table.header, values, strict=False))
        yield f"line {line}", cells, cells
