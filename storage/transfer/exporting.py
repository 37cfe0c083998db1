"""An export is one table, in Parquet or CSV. Every import arrives in this form too.

The column `record` says what a row is: `run`, `result`, `sample`, `detail`, `check`, `alert`, `decision` or
`experiment`. The first row, of the kind `export`, states the format. What has no column of its own is JSON in `data`.
In CSV, text that a spreadsheet would run as a formula, or that starts with an apostrophe, gets an apostrophe in front.
"""

import json
from collections.abc import Sequence
from contextlib import closing
from datetime import datetime
from pathlib import Path

import duckdb

from storage.connection import connect, quoted
from storage.errors import StorageError
from storage.migrate import version_of
from storage.records import CONCLUSION, PENDING

TEXT, NUMBER, COUNT = "VARCHAR", "DOUBLE", "INTEGER"
COLUMNS = {
    "record": TEXT,
    "run_id": TEXT,
    "started_at": "TIMESTAMP",
    "benchmark": TEXT,
    "suite": TEXT,
    "model": TEXT,
    "hardware": TEXT,
    "series_id": TEXT,
    "metric": TEXT,
    "params": TEXT,
    "value": NUMBER,
    "unit": TEXT,
    "better": TEXT,
    "ci_low": NUMBER,
    "ci_high": NUMBER,
    "n": COUNT,
    "case_id": TEXT,
    "arm": TEXT,
    "position": COUNT,
    "data": TEXT,
}
# In CSV, text that a spreadsheet would run gets an apostrophe in front. So does text that starts with one, so that
# exactly one can be taken off again.
_FORMULA = quoted(r"^(['\t\r]|\s*[=+\-@])")
_ABOUT = "run_id, started_at, benchmark, suite, settings ->> 'model' AS model, hardware"


def export(
    snapshot: Path,
    target: Path,
    *,
    as_csv: bool,
    benchmarks: Sequence[str] = (),
    since: datetime | None = None,
    until: datetime | None = None,
    raw: bool = True,
) -> int:
    """Returns the number of runs. `snapshot` is a copy of the database."""
    named = f"benchmark IN ({', '.join(map(quoted, benchmarks))})" if benchmarks else "true"
    bounds = [f"epoch(moment) {sign} {at.timestamp()}" for sign, at in ((">=", since), ("<", until)) if at]
    wanted = " AND ".join([named, *bounds])
    with closing(connect(snapshot, read_only=True)) as connection:
        # Whether its alerts are those of its whole history, and so need not be found again.
        header = json.dumps({"format": version_of(connection), "is_judged": not bounds})
        connection.execute(f"""
            CREATE TEMP VIEW chosen AS
            SELECT * EXCLUDE (moment, import_id, ordered_at) REPLACE (pruned OR NOT {raw} AS pruned)
            FROM (SELECT *, coalesce(started_at, queued_at) AS moment FROM store.runs)
            JOIN (SELECT run_id, trigger FROM main.runs) USING (run_id)
            WHERE status NOT IN {PENDING} AND {wanted}
        """)
        parts = _parts(header, wanted, raw)
        cells = (_disarmed(name) if as_csv and kind == TEXT else name for name, kind in COLUMNS.items())
        empty = ", ".join(f"NULL::{kind} AS {name}" for name, kind in COLUMNS.items())
        rows = f"SELECT {', '.join(cells)} FROM (SELECT {empty} WHERE false UNION ALL BY NAME {parts})"
        options = "FORMAT csv, HEADER" if as_csv else "FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE 20000"
        try:
            connection.execute(f"COPY ({rows}) TO {quoted(str(target))} ({options})")
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            raise StorageError(f"The export could not be written: {error}") from error
        return int(connection.execute("SELECT count(*) FROM chosen").fetchall()[0][0])


def _parts(header: str, wanted: str, raw: bool) -> str:
    def of(kind: str, table: str, columns: str, where: str = "true") -> str:
        about = _ABOUT if kind == "result" else "run_id"  # results are what a spreadsheet is for
        return f"""
            SELECT '{kind}' AS record, {about}, own.position, {columns}
            FROM store.{table} AS own {"JOIN store.series USING (series_id)" if kind == "result" else ""}
            JOIN chosen USING (run_id) WHERE {where}
        """

    result = "series_id, metric, params::VARCHAR AS params, value, unit, better, ci_low, ci_high, n"
    alerts = f"""
        FROM store.alerts AS alerts, LATERAL (SELECT started_at AS moment)
        WHERE run_id IN (SELECT run_id FROM chosen) OR run_id IS NULL AND {wanted}
    """
    case = "case_id, arm, params::VARCHAR AS params"
    check = "name AS metric, params::VARCHAR AS params, passed::INT AS value, to_json(message)::VARCHAR AS data"
    return " UNION ALL BY NAME ".join([
        f"SELECT 'export' AS record, {quoted(header)} AS data",
        f"SELECT 'run' AS record, {_ABOUT}, to_json(chosen)::VARCHAR AS data FROM chosen",
        of("result", "results", f"{result}, cases::VARCHAR AS data"),
        of("sample", "samples", f"{case}, metric, value", str(raw)),
        of("detail", "details", f"{case}, kind AS metric, data::VARCHAR AS data", f"{raw} OR kind = '{CONCLUSION}'"),
        of("check", "checks", check),
        f"""
            SELECT 'alert' AS record, run_id, started_at, benchmark, series_id, metric, to_json(alerts)::VARCHAR AS data
            {alerts}
        """,
        f"""
            SELECT 'decision' AS record, decided_at AS started_at, to_json(decisions)::VARCHAR AS data
            FROM store.decisions AS decisions WHERE incident_id IN (SELECT incident_id {alerts})
        """,
        f"""
            SELECT 'experiment' AS record, queued_at AS started_at, benchmark, to_json(experiments)::VARCHAR AS data
            FROM store.experiments AS experiments SEMI JOIN chosen USING (experiment_id) WHERE status NOT IN {PENDING}
        """,
    ])  # fmt: skip


def _disarmed(name: str) -> str:
    return f"CASE WHEN regexp_matches({name}, {_FORMULA}) THEN '''' || {name} ELSE {name} END AS {name}"


def parquet_from_csv(source: Path, target: Path) -> None:
    """Converts a CSV export that has its columns in order. Raises ValueError if it is damaged."""
    cells = (f"regexp_replace({name}, '^''', '') AS {name}" if kind == TEXT else name for name, kind in COLUMNS.items())
    options = f"columns = {COLUMNS}, header = true, auto_detect = false, delim = ',', quote = '\"', escape = '\"'"
    query = f"""
        COPY (
            SELECT {", ".join(cells)}
            FROM read_csv({quoted(str(source))}, {options}, allow_quoted_nulls = false, max_line_size = 100_000_000)
        ) TO {quoted(str(target))} (FORMAT parquet, ROW_GROUP_SIZE 20000)
    """
    try:
        with closing(duckdb.connect(config={"threads": 2})) as connection:
            connection.execute(query)
    except duckdb.Error as error:
        raise ValueError(str(error).partition("\n\n")[0]) from None
