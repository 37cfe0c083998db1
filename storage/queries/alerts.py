"""Alerts, the improvements that are kept beside them, and the workloads that are in doubt."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from storage.database import AMONG, Database, as_row
from storage.records import OPEN, Alert

_NEWEST_FIRST = "ORDER BY started_at DESC, metric, series_id"


def save(db: Database, changed: Sequence[Alert]) -> None:
    db.insert("alerts", [as_row(alert) for alert in changed], replace=True)


def delete(db: Database, alert_id: str) -> None:
    db.execute("DELETE FROM store.alerts WHERE alert_id = ?", alert_id)


def find(db: Database, alert_id: str) -> Alert | None:
    return next(iter(db.select(Alert, "FROM store.alerts WHERE alert_id = ?", alert_id)), None)


def of_series(db: Database, *series_ids: str) -> list[Alert]:
    return db.select(Alert, f"FROM store.alerts WHERE series_id {AMONG} ORDER BY started_at", list(series_ids))


def of_workload(db: Database, workload_id: str) -> list[Alert]:
    query = "SELECT alerts.* FROM store.alerts JOIN store.runs USING (run_id) WHERE workload_id = ?"
    return db.select(Alert, query, workload_id)


def still_open(db: Database) -> list[Alert]:
    return db.select(Alert, f"FROM store.alerts WHERE kind <> 'improvement' AND state IN {OPEN} {_NEWEST_FIRST}")


def doubted_workloads(db: Database) -> set[str]:
    return set(db.select(lambda workload_id: str(workload_id), "FROM store.doubts"))


def set_doubt(db: Database, workload_id: str, in_doubt: bool) -> None:
    if in_doubt:
        db.insert("doubts", [{"workload_id": workload_id}], replace=True)
    else:
        db.execute("DELETE FROM store.doubts WHERE workload_id = ?", workload_id)


@dataclass(frozen=True)
class Unjudged:
    """The mark on a workload whose alerts are behind its results, exclusions or decisions."""

    workload_id: str
    is_news: bool  # whether people are to be notified of what is found
    marked_at: datetime  # changes each time that the workload is marked
    error: str | None  # the type of the exception that ended the last try at judging it


def unjudged(db: Database) -> dict[str, Unjudged]:
    return {mark.workload_id: mark for mark in db.select(Unjudged, "FROM store.unjudged ORDER BY marked_at")}


def mark_unjudged(db: Database, workload_id: str, *, has_new_run: bool) -> None:
    """The changes in an import of old results stay unannounced, unless a new run joins them."""
    statement = """
        INSERT INTO store.unjudged VALUES (?, true, now(), NULL)
        ON CONFLICT DO UPDATE SET is_news = is_news OR ?, marked_at = excluded.marked_at, error = NULL
    """
    db.execute(statement, workload_id, has_new_run)


def mark_failed(db: Database, mark: Unjudged, error: str) -> None:
    """Does nothing if the workload has been marked again since."""
    statement = "UPDATE store.unjudged SET error = ? WHERE workload_id = ? AND marked_at = ?"
    db.execute(statement, error, mark.workload_id, mark.marked_at)


def mark_judged(db: Database, workload_id: str) -> None:
    db.execute("DELETE FROM store.unjudged WHERE workload_id = ?", workload_id)
