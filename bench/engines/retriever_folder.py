"""The files of a generative retriever, beside its model: sizes, code table and reference lists."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.spec.errors import RunError

SIZES_FILE = "retriever.json"
REFERENCE_FILE = "smoke_test.json"
TABLE_FOLDER = "sid_table"
REFERENCE_K = 20  # the length of the reference lists, and the beam width that made them


@dataclass(frozen=True)
class Sizes:
    """The vocabulary is the text tokens, then the codes of level 0, then those of level 1.

    The defaults are Octen-WebGR's, whose folder does not state them.
    """

    text_tokens: int = 151_936
    codes: int = 65_536
    max_query_tokens: int = 32
    pad_token: int = 151_643


@dataclass(frozen=True)
class Reference:
    query: str
    urls: list[str]


class Table:
    """One URL for each pair of codes, sorted, so the children of a first code are adjacent rows."""

    def __init__(self, first: NDArray[Any], second: NDArray[Any], urls: Any, codes: int) -> None:
        self.starts = np.searchsorted(first, np.arange(codes + 1))  # children of c: starts[c] to starts[c + 1]
        self.second = second
        self._urls = urls

    def __len__(self) -> int:
        return len(self.second)

    def children(self, code: int) -> NDArray[np.int64]:
        return np.arange(self.starts[code], self.starts[code + 1])

    def url(self, row: int) -> str:
        return str(self._urls[row].as_py())


def read_sizes(folder: Path) -> Sizes:
    if not (folder / SIZES_FILE).exists():
        return Sizes()
    stated = _read_json(folder / SIZES_FILE)
    sizes = {field.name: stated[field.name] for field in fields(Sizes) if field.name in stated}
    for name, value in sizes.items():
        if type(value) is not int or value < 0:
            raise RunError(f"{folder / SIZES_FILE}: {name} must be a whole number; got {value!r}.")
    return Sizes(**sizes)


def read_table(folder: Path, codes: int) -> Table:
    pyarrow = _pyarrow()
    parts = sorted((folder / TABLE_FOLDER).glob("part-*.parquet"))
    if not parts:
        raise RunError(
            f"{folder} is no retriever: it has no {TABLE_FOLDER}/part-*.parquet. Build one with `inferwatch index`."
        )
    try:
        columns = ["sid0", "sid1", "url"]
        table = pyarrow.concat_tables(pyarrow.parquet.read_table(part, columns=columns) for part in parts)
    except (OSError, pyarrow.ArrowException) as error:
        reason = str(error).splitlines()[0]
        raise RunError(f"{folder / TABLE_FOLDER} needs the columns sid0, sid1 and url: {reason}") from error
    if not len(table) or any(column.null_count for column in table.columns):
        raise RunError(f"{folder / TABLE_FOLDER} has no rows, or empty cells. Fetch or build it again.")
    first, second = (table[name].to_numpy().astype(np.int64) for name in ("sid0", "sid1"))
    if len(outside := np.flatnonzero((first < 0) | (first >= codes) | (second < 0) | (second >= codes))):
        raise RunError(f"{TABLE_FOLDER} row {outside[0]} has a code outside 0 to {codes - 1}. Check {SIZES_FILE}.")
    if len(unsorted := np.flatnonzero(np.diff(first * codes + second) <= 0)):
        raise RunError(
            f"{TABLE_FOLDER} row {unsorted[0] + 1} repeats or precedes the row before it. "
            "Sort the table by sid0, then sid1, with one URL for each pair."
        )
    return Table(first, second, table["url"], codes)


def read_references(folder: Path, table: Table) -> list[Reference]:
    path = folder / REFERENCE_FILE
    stated = _read_json(path)
    try:
        rows = stated["table_rows"]
        references = [Reference(case["query"], case["top20"]) for case in stated["cases"]]
    except (KeyError, TypeError) as error:
        raise RunError(f"{path} needs table_rows, and cases that each have a query and a top20.") from error
    if rows != len(table):
        raise RunError(f"{TABLE_FOLDER} has {len(table)} rows and {path} expects {rows}. Fetch the folder again.")
    usable = (isinstance(r.query, str) and isinstance(r.urls, list) and r.urls for r in references)
    if not references or not all(usable):
        raise RunError(f"{path} needs at least one case, and each needs a query and a list of URLs.")
    return references


def write_sizes(folder: Path, sizes: Sizes, provenance: dict[str, object]) -> None:
    (folder / SIZES_FILE).write_text(json.dumps(asdict(sizes) | provenance, indent=1))


def write_table(folder: Path, first: Sequence[int], second: Sequence[int], urls: Sequence[str]) -> None:
    pyarrow = _pyarrow()
    table = pyarrow.table({"sid0": first, "sid1": second, "url": urls})
    (folder / TABLE_FOLDER).mkdir()
    ordered = table.sort_by([("sid0", "ascending"), ("sid1", "ascending")])
    pyarrow.parquet.write_table(ordered, folder / TABLE_FOLDER / "part-00000.parquet")


def write_references(folder: Path, table: Table, references: Sequence[Reference]) -> None:
    cases = [{"query": reference.query, "top20": reference.urls} for reference in references]
    (folder / REFERENCE_FILE).write_text(json.dumps({"table_rows": len(table), "cases": cases}, indent=1))


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())  # from bytes, json finds a byte-order mark and UTF-16 itself
    except (OSError, ValueError) as error:
        raise RunError(f"{path} cannot be read: {error}") from error
    if not isinstance(content, dict):
        raise RunError(f"{path} must hold a JSON object.")
    return content


def _pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise RunError("A retriever's table is Parquet, which needs pyarrow: pip install pyarrow") from error
    return pyarrow
