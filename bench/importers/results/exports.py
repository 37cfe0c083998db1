"""Our own export, which is stored as it is once it is Parquet."""

import csv
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet

from bench.importers.numbers import decimal_mark, parse_number
from bench.importers.results.measurement import Reading
from bench.importers.tables import Table
from bench.spec.errors import InputError, at
from storage.exporting import COLUMNS, NUMBER, parquet_from_csv

KEYS = ("record", "run_id", "series_id", "data")
MAX_BYTES = 16 << 30
_HEADER = ",".join(COLUMNS).encode() + b"\n"


def as_written(path: Path, scratch: Path) -> Path | None:
    """As Parquet, if it is an export that nothing has saved again. Such a file is never held in memory."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_HEADER))
        if not start.startswith((b"PAR1", _HEADER)):
            return None
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"the export is over {MAX_BYTES >> 30} GB. Export it in parts, with --from and --to.")
        if start == _HEADER:
            return _converted(path, scratch)
        return path if {*COLUMNS} <= {*pyarrow.parquet.read_schema(path).names} else None
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"the file cannot be read ({getattr(error, 'strerror', None) or error}).") from None


def saved_again(table: Table, reading: Reading, scratch: Path) -> Path:
    """After a spreadsheet, whose dates do no harm: the times that count are in `data`."""
    if missing := [name for name in COLUMNS if name not in table.header]:
        raise InputError(f"the export has lost its column {missing[0]}. Import it as it was written.")
    rows = [(line, dict(zip(table.header, cells, strict=False))) for line, cells in table.rows()]
    numbers = [name for name, kind in COLUMNS.items() if kind == NUMBER]
    mark = decimal_mark((row.get(n, "") for _, row in rows for n in numbers), table.delimiter, reading.options.decimal)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", dir=scratch) as file:
        writer = csv.DictWriter(file, list(COLUMNS), extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        for line, row in rows:
            with at(f"line {line}"):
                writer.writerow(
                    row | {name: parse_number(row.get(name, ""), mark) for name in numbers} | {"started_at": ""}
                )
        file.flush()
        return _converted(Path(file.name), scratch)


def _converted(path: Path, scratch: Path) -> Path:
    (link := scratch / "export.csv").symlink_to(path.resolve())  # DuckDB would take a * or [ in its name for a pattern
    try:
        parquet_from_csv(link, target := scratch / "export.parquet")
    except ValueError as error:
        raise InputError(f"the export is damaged. Export it again. {error}") from None
    return target
