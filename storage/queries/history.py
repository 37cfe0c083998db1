"""Series and their points."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from storage.database import AMONG, Database, as_row
from storage.order import ORDER
from storage.queries.runs import IS_POINT
from storage.records import SCHEDULED, Check, Place, Point, Result, Series

_SORTED_AT_ONCE = 500_000  # results, so that a long history fits in memory
_USUAL_RUNS = 9
_SERIES = "SELECT * EXCLUDE (position) FROM store.series"
_RUN = "run_id, started_at, disturbed, purpose = 'confirmation' AS is_confirmation, ordered_at"
_POINT = f"{_RUN}, value, ci_low, ci_high, n"
_COUNTS = "exclusion IS NULL AND purpose <> 'experiment'"
_POINTS = f"store.results JOIN store.runs USING (run_id) WHERE isfinite(value) AND {_COUNTS}"


@dataclass(frozen=True)
class PointRun:
    """What a point knows of its run. The series of a workload share these, which makes a long history quick to read."""

    run_id: str
    started_at: datetime
    disturbed: bool
    is_confirmation: bool
    ordered_at: datetime | None = None

    @property
    def place(self) -> Place:
        """Points are in this order. Their starts need not rise, since an old commit may be measured late."""
        return self.ordered_at or self.started_at, self.started_at, self.run_id


def results_of_runs(runs: str, columns: str) -> str:
    """A query for the results of the runs in that table. Materialize it before you filter by series.

    It finds the rows by their runs, since reading the series of every row takes several times as long. Ids pass
    through lists so that DuckDB takes them for few, and filters its scans by them. Only the least id lets it skip
    the older part of the table.
    """
    return f"""
        SELECT {columns} FROM store.results WHERE rowid IN (
            SELECT unnest(list(rowid)) FROM store.results
            WHERE run_id IN (SELECT unnest(list(run_id)) FROM {runs}) AND run_id >= (SELECT min(run_id) FROM {runs})
        )
    """


def add_results(db: Database, run_id: str, results: Sequence[tuple[Series, Result]]) -> None:
    rows = [
        {"run_id": run_id, "position": position, "series_id": series.series_id}
        | {name: getattr(result, name) for name in ("value", "ci_low", "ci_high", "n")}
        | {"cases": result.cases or None}
        for position, (series, result) in enumerate(results)
    ]
    with db.transaction():
        db.insert("series", [as_row(series, position=place) for place, (series, _) in enumerate(results)], replace=True)
        db.insert("results", rows)


def results(db: Database, run_id: str) -> list[tuple[Series, Result]]:
    """In the order that the suite gave them."""

    def split(value: float, ci_low: float, ci_high: float, n: int, cases: Any, **columns: Any) -> tuple[Series, Result]:
        series = Series(**columns)
        return series, Result(series.metric, value, ci_low, ci_high, n, series.params, cases or {})

    query = """
        SELECT series.* EXCLUDE (position), value, ci_low, ci_high, n, cases
        FROM store.results JOIN store.series AS series USING (series_id)
        WHERE run_id = ? ORDER BY results.position
    """
    return db.select(split, query, run_id)


def find_series(db: Database, series_id: str) -> Series | None:
    return next(iter(db.select(Series, f"{_SERIES} WHERE series_id = ?", series_id)), None)


def series_of_workload(db: Database, workload_id: str) -> list[Series]:
    return db.select(Series, f"{_SERIES} WHERE workload_id = ? ORDER BY position, series_id", workload_id)


def usual_series(db: Database, workload_id: str, benchmark: str) -> set[str]:
    """Those that most of the benchmark's last runs measured, of its scheduled runs if it has any."""
    query = f"""
        WITH last AS (
            SELECT run_id FROM store.runs WHERE workload_id = ? AND {IS_POINT}
            QUALIFY rank() OVER (ORDER BY origin IN {SCHEDULED} DESC, benchmark = ? DESC) = 1
            ORDER BY started_at DESC LIMIT {_USUAL_RUNS}
        )
        SELECT series_id FROM store.results SEMI JOIN last USING (run_id)
        GROUP BY series_id HAVING 2 * count(*) > (SELECT count(*) FROM last)
    """
    return set(db.select(lambda series_id: str(series_id), query, workload_id, benchmark))


def points(db: Database, series_id: str, *, confirmations: bool = False) -> list[Point]:
    """In the history's order. A result that is unknown is no point, and neither is one of an excluded run."""
    query = f"SELECT {_POINT} FROM {_POINTS} AND series_id = ? AND (? OR NOT is_confirmation) ORDER BY {ORDER}"
    return db.select(Point, query, series_id, confirmations)


def measured_runs(db: Database, workload_id: str) -> list[PointRun]:
    """The workload's points and confirmations in the history's order, also those that are excluded."""
    query = f"""
        SELECT {_RUN} FROM store.runs
        WHERE workload_id = ? AND status = 'succeeded' AND purpose <> 'experiment' ORDER BY {ORDER}
    """
    return db.select(PointRun, query, workload_id)


def last_values(
    db: Database, workload_id: str, series_ids: Sequence[str], count: int
) -> Iterator[tuple[str, list[PointRun], list[float]]]:
    """Each series that has points, with the runs and the values of its last `count`, confirmations included."""
    query = f"""
        SELECT {_RUN} FROM store.runs WHERE workload_id = ? AND status = 'succeeded' AND {_COUNTS} ORDER BY {ORDER}
    """
    runs = db.select(PointRun, query, workload_id)
    # As JSON, since DuckDB would hold Python's interpreter lock while it converted all of the lists.
    query = f"""
        WITH given AS (SELECT from_json(?, '["VARCHAR"]') AS ids),
             ordered AS (SELECT unnest(ids) AS run_id, generate_subscripts(ids, 1) - 1 AS place FROM given),
             own AS MATERIALIZED ({results_of_runs("ordered", "series_id, run_id, value")})
        SELECT series_id, to_json(list(place ORDER BY place)[-{count}:]) AS places,
               to_json(list(value ORDER BY place)[-{count}:]) AS last
        FROM own JOIN ordered USING (run_id) WHERE isfinite(value) AND series_id {AMONG} GROUP BY series_id
    """
    run_ids, step = [run.run_id for run in runs], max(1, _SORTED_AT_ONCE // max(len(runs), 1))
    for start in range(0, len(series_ids), step):
        for row in db.rows(query, run_ids, list(series_ids[start : start + step])):
            yield row["series_id"], [runs[place] for place in row["places"]], row["last"]


def cases(db: Database, series_id: str) -> list[tuple[dict[str, float], list[str]]]:
    """Each set of the cases' values, with the runs that gave it. Most nights give the same."""
    query = "SELECT cases, list(run_id) AS ids FROM store.results WHERE series_id = ? AND cases IS NOT NULL GROUP BY 1"
    return db.select(lambda cases, ids: (cases, ids), query, series_id)


def checks(db: Database, workload_id: str) -> list[tuple[str, datetime, Check]]:
    """Those of its points, in the history's order, each with its run's id and start."""
    query = f"""
        SELECT run_id, started_at, name, passed, message, params FROM store.checks JOIN store.runs USING (run_id)
        WHERE workload_id = ? AND {IS_POINT} ORDER BY {ORDER}, position
    """
    return db.select(lambda run_id, started_at, **check: (run_id, started_at, Check(**check)), query, workload_id)
