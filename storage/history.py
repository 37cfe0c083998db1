"""Series, their points and their alerts."""

from collections.abc import Sequence
from typing import Any

from storage.database import Database, as_row
from storage.records import OPEN, Alert, Point, Result, Series


def add_results(db: Database, run_id: str, results: Sequence[tuple[Series, Result]]) -> None:
    rows = [
        {"run_id": run_id, "position": position, "series_id": series.series_id}
        | {name: getattr(result, name) for name in ("value", "ci_low", "ci_high", "n")}
        for position, (series, result) in enumerate(results)
    ]
    with db.transaction():
        db.insert("series", [as_row(series) for series, _ in results], replace=True)
        db.insert("results", rows)


def results(db: Database, run_id: str) -> list[tuple[Series, Result]]:
    """In the order that the suite gave them."""

    def split(value: float, ci_low: float, ci_high: float, n: int, **columns: Any) -> tuple[Series, Result]:
        series = Series(**columns)
        return series, Result(series.metric, value, ci_low, ci_high, n, series.params)

    query = """
        SELECT series.*, value, ci_low, ci_high, n
        FROM store.results JOIN store.series AS series USING (series_id)
        WHERE run_id = ? ORDER BY position
    """
    return db.select(split, query, run_id)


def find_series(db: Database, series_id: str) -> Series | None:
    return next(iter(db.select(Series, "FROM store.series WHERE series_id = ?", series_id)), None)


def series_of_workload(db: Database, workload_id: str) -> list[Series]:
    query = """
        SELECT series.* FROM store.series AS series JOIN store.results USING (series_id)
        WHERE workload_id = ? GROUP BY ALL ORDER BY min(position), series_id
    """
    return db.select(Series, query, workload_id)


def points(db: Database, series_id: str) -> list[Point]:
    """Oldest first. A result that is unknown is no point."""
    query = """
        SELECT run_id, started_at, value, ci_low, ci_high, n, disturbed
        FROM store.results JOIN store.runs USING (run_id)
        WHERE series_id = ? AND value IS NOT NULL ORDER BY started_at, run_id
    """
    return db.select(Point, query, series_id)


def alerts(db: Database, series_id: str) -> list[Alert]:
    return db.select(Alert, "FROM store.alerts WHERE series_id = ? ORDER BY run_id", series_id)


def open_alerts(db: Database) -> list[Alert]:
    query = f"FROM store.alerts WHERE state IN {OPEN} ORDER BY run_id DESC, metric, series_id"
    return db.select(Alert, query)


def save_alerts(db: Database, changed: Sequence[Alert]) -> None:
    db.insert("alerts", [as_row(alert) for alert in changed], replace=True)
