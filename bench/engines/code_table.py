"""A generative retriever's table: one URL for each pair of codes, in Parquet files sorted by the codes."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.spec.errors import RunError

FOLDER = "sid_table"
COLUMNS = ["sid0", "sid1", "url"]
_BATCH_ROWS = 1 << 16


class Table:
    """Read a batch at a time. Only the codes stay in memory; the URLs go to a nameless file in `scratch`."""

    def __init__(self, folder: Path, codes: int, scratch: Path | None = None) -> None:
        self._parts = sorted((folder / FOLDER).glob("part-*.parquet"))
        if not self._parts:
            raise RunError(
                f"{folder} is no generative retriever: it has no {FOLDER}/part-*.parquet. Build one with "
                "`inferwatch index`; or, for an embedding model, give corpus and queries."
            )
        self._urls, self._known = _Strings(scratch), dict[str, int | None]()
        counts, seconds, last_key = np.zeros(codes, np.int64), [], -1
        for part, before, batch in self._batches(COLUMNS):
            first, second = _checked_codes(batch, codes, last_key, f"{FOLDER}/{part.name}", before)
            counts += np.bincount(first, minlength=codes)
            seconds.append(second.astype(np.min_scalar_type(codes - 1)))
            last_key = int(first[-1] * codes + second[-1])
            self._urls.extend(batch["url"])
        if not seconds:
            raise RunError(f"{folder / FOLDER} has no rows. Fetch or build it again.")
        self.starts = np.concatenate([[0], counts.cumsum()])  # the children of c are rows starts[c] to starts[c + 1]
        self.second = np.concatenate(seconds)

    def __len__(self) -> int:
        return len(self.second)

    def children(self, code: int) -> NDArray[np.int64]:
        return np.arange(self.starts[code], self.starts[code + 1])

    def first(self, row: int) -> int:
        return int(np.searchsorted(self.starts, row, side="right")) - 1

    def url(self, row: int) -> str:
        url = self._urls[row]
        self._known[url] = row
        return url

    def rows_of(self, urls: Iterable[str]) -> dict[str, int | None]:
        """A URL that it has neither given nor been asked for takes a pass over the files, so ask for many at once."""
        pyarrow, wanted, start = _pyarrow(), list(urls), 0
        if new := [url for url in wanted if url not in self._known]:
            self._known |= dict.fromkeys(new)
            sought = pyarrow.array(new, pyarrow.large_string())
            for _, _, batch in self._batches(["url"]):
                column = batch["url"].cast(sought.type)
                for index in np.flatnonzero(pyarrow.compute.is_in(column, sought)).tolist():
                    self._known[column[index].as_py()] = start + index
                start += len(batch)
        return {url: self._known[url] for url in wanted}

    def _batches(self, columns: list[str]) -> Iterator[tuple[Path, int, Any]]:
        """Each with its file, and how many rows of that file precede it."""
        pyarrow = _pyarrow()
        for part in self._parts:
            try:
                with pyarrow.parquet.ParquetFile(part, buffer_size=1 << 20, pre_buffer=False) as file:
                    if missing := [name for name in COLUMNS if name not in file.schema_arrow.names]:
                        raise RunError(f"{part} needs the columns sid0, sid1 and url, and has no {missing[0]}.")
                    before = 0
                    for batch in filter(len, file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False)):
                        yield part, before, batch
                        before += len(batch)
            except (OSError, pyarrow.ArrowException) as error:
                raise RunError(f"{part} cannot be read: {str(error).splitlines()[0]}. Fetch it again.") from error


def _checked_codes(batch: Any, codes: int, last_key: int, name: str, before: int) -> tuple[NDArray[Any], NDArray[Any]]:
    def refuse(is_wrong: Any, problem: str) -> None:
        if len(rows := np.flatnonzero(is_wrong)):
            raise RunError(f"{name}: row {before + rows[0] + 1:,} {problem}")

    if not all(_pyarrow().types.is_integer(batch[column].type) for column in COLUMNS[:2]):
        raise RunError(f"{name}: sid0 and sid1 must be columns of whole numbers.")
    for column in COLUMNS:
        refuse(batch[column].is_null() if batch[column].null_count else [], f"has no {column}. Remove it.")
    first, second = (batch[column].to_numpy().astype(np.int64) for column in COLUMNS[:2])
    outside = (first < 0) | (first >= codes) | (second < 0) | (second >= codes)
    refuse(outside, f"has a code outside 0 to {codes - 1}. Check the codes in retriever.json.")
    steps = np.diff(first * codes + second, prepend=last_key)
    refuse(steps < 0, "is out of order. Sort the table by sid0, then sid1, across all its files.")
    refuse(steps == 0, "has the same codes as the row before it. Keep one URL for each pair of codes.")
    return first, second


class _Strings:
    """A list of strings on disk: their bytes in one file, and where each ends in another."""

    def __init__(self, scratch: Path | None) -> None:
        if scratch:
            scratch.mkdir(parents=True, exist_ok=True)
        self._place = scratch or tempfile.gettempdir()
        self._bytes, self._ends = (tempfile.TemporaryFile(dir=scratch) for _ in range(2))  # noqa: SIM115
        for file in (self._bytes, self._ends):
            weakref.finalize(self, file.close)
        self._ends.write(bytes(8))

    def extend(self, column: Any) -> None:
        strings = column.cast(_pyarrow().large_string())
        _, offsets, data = strings.buffers()
        bounds = np.frombuffer(offsets, np.int64, len(strings) + 1, 8 * strings.offset)
        try:
            self._ends.write((bounds[1:] - bounds[0] + self._bytes.tell()).tobytes())
            self._bytes.write(data[int(bounds[0]) : int(bounds[-1])])
            for file in (self._bytes, self._ends):
                file.flush()
        except OSError as error:
            raise RunError(f"The table's URLs need room in {self._place}: {error.strerror}. Free some.") from error

    def __getitem__(self, index: int) -> str:
        start, end = np.frombuffer(os.pread(self._ends.fileno(), 16, 8 * index), np.int64).tolist()
        return os.pread(self._bytes.fileno(), end - start, start).decode()


def write_table(folder: Path, first: Sequence[int], second: Sequence[int], urls: Sequence[str]) -> None:
    pyarrow = _pyarrow()
    table = pyarrow.table({"sid0": first, "sid1": second, "url": urls})
    (folder / FOLDER).mkdir()
    ordered = table.sort_by([("sid0", "ascending"), ("sid1", "ascending")])
    pyarrow.parquet.write_table(ordered, folder / FOLDER / "part-00000.parquet")


def _pyarrow() -> Any:
    try:
        import pyarrow.compute
        import pyarrow.parquet
    except ImportError as error:
        raise RunError("A retriever's table is Parquet, which needs pyarrow: pip install pyarrow") from error
    return pyarrow
