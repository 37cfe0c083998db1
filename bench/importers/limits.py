"""Limits on users' files. They keep a reader's memory bounded, and are checked before most of it is spent."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

from bench.spec.errors import InputError

MAX_BYTES = 100 << 20  # unpacked
MAX_ROWS = 2_000_000
MAX_LINES = 5_000_000
MAX_VALUES = 15_000_000
MAX_COLUMNS = 2_000
MAX_DEPTH = 64
MAX_LINE = 1_000_000  # characters, in a file that is streamed


def check_size(size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise InputError(f"the file is over {limit >> 20:,} MB once it is unpacked. Use a part of it, or split it.")


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"the file has over {limit:,} {what}. Use a part of it, or split it.")


def check_columns(count: int, limit: int = MAX_COLUMNS) -> None:
    if count > limit:
        raise InputError(f"a row has {count:,} columns or fields, and the limit is {limit:,}. Remove some.")


def few_lines(text: str) -> str:
    check_count(text.count("\n"), MAX_LINES, "lines")
    return text


def few_rows(records: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
    values = 0
    for rows, (place, record) in enumerate(records, 1):
        values += len(record) if isinstance(record, dict) else 1
        check_count(rows, MAX_ROWS, "rows")
        check_count(values, MAX_VALUES, "values")
        yield place, record


def check_json_text(text: str) -> None:
    check_count(sum(map(text.count, ",[{")), MAX_VALUES, "values")


def is_small_json(text: str) -> bool:
    """Whether its value is sure to pass `check_json_value`, which is far slower."""
    return text.count("[") + text.count("{") <= MAX_DEPTH and text.count(":") <= MAX_COLUMNS


def check_json_value(value: object, place: str) -> None:
    level: list[Any] = [[value]]
    for _ in range(MAX_DEPTH + 1):
        inside = (each.values() if type(each) is dict else each for each in level)
        if not (level := [each for values in inside for each in values if type(each) in (dict, list)]):
            return
        check_columns(max((len(each) for each in level if type(each) is dict), default=0))
    raise InputError(f"{place} is nested too deeply. The limit is {MAX_DEPTH} levels.")


def check_parquet(content: bytes) -> None:
    """Parquet stores a repeated text once, so its stated size is not enough. Such texts are counted unexpanded."""
    import pyarrow.parquet

    about = pyarrow.parquet.read_metadata(io.BytesIO(content))
    check_columns(about.num_columns)
    check_count(about.num_rows, MAX_ROWS, "rows")
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(index) for group in groups for index in range(about.num_columns)]
    check_size(sum(chunk.total_uncompressed_size for chunk in chunks))
    check_count(sum(chunk.num_values for chunk in chunks), MAX_VALUES, "values")
    repeated = {chunk.path_in_schema for chunk in chunks if chunk.has_dictionary_page}
    file, size = pyarrow.parquet.ParquetFile(io.BytesIO(content), read_dictionary=list(repeated)), 0
    for group in range(about.num_row_groups):
        for batch in file.iter_batches(1024, row_groups=[group], use_threads=False):
            check_size(size := size + sum(map(_unpacked_size, batch.columns)))


def _unpacked_size(array: Any) -> int:
    import pyarrow.compute

    if isinstance(array, pyarrow.DictionaryArray):
        return int(pyarrow.compute.binary_length(array.dictionary).take(array.indices).sum().as_py() or 0)
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if pyarrow.types.is_nested(array.type) else int(array.nbytes)
