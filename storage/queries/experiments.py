"""Experiments. Their runs are among the others, and name them."""

from collections.abc import Sequence
from datetime import datetime

from storage.database import Database, as_row
from storage.records import Experiment


def save(db: Database, experiment: Experiment) -> None:
    db.insert("experiments", [as_row(experiment)], replace=True)


def find(db: Database, experiment_id: str) -> Experiment | None:
    return next(iter(db.select(Experiment, "FROM store.experiments WHERE experiment_id = ?", experiment_id)), None)


def running(db: Database) -> list[Experiment]:
    return db.select(Experiment, "FROM store.experiments WHERE status = 'running' ORDER BY queued_at")


def newest(db: Database, limit: int, skip: int = 0) -> list[Experiment]:
    return db.select(Experiment, "FROM store.experiments ORDER BY queued_at DESC LIMIT ? OFFSET ?", limit, skip)


def about_run(db: Database, run_id: str) -> list[Experiment]:
    """Those whose plan names that run."""
    return db.select(Experiment, "FROM store.experiments WHERE (plan ->> 'run_id') = ? ORDER BY queued_at", run_id)


def about_alerts(db: Database, alert_ids: Sequence[str]) -> list[Experiment]:
    """Those that are to confirm or explain any of them, oldest first."""
    query = """
        FROM store.experiments WHERE list_has_any(alert_ids::VARCHAR[], ?::JSON::VARCHAR[]) ORDER BY queued_at
    """
    return db.select(Experiment, query, list(alert_ids))


def last_lost(db: Database, kind: str, benchmark: str) -> list[Experiment]:
    """The last few whose command was killed, newest first."""
    query = (
        "FROM store.experiments WHERE status = 'lost' AND kind = ? AND benchmark = ? ORDER BY queued_at DESC LIMIT 5"
    )
    return db.select(Experiment, query, kind, benchmark)


def unattended_hours(db: Database, since: datetime) -> float:
    """How long the runs of the service's own comparisons and bisections have taken since then, builds included."""
    query = """
        SELECT coalesce(sum(epoch(finished_at - greatest(started_at, $1))), 0) / 3600 AS hours FROM store.runs
        WHERE origin = 'rerun' AND purpose = 'experiment' AND import_id IS NULL AND started_at IS NOT NULL
          AND finished_at > $1
    """
    return db.select(lambda hours: float(hours), query, since)[0]


def run_ids(db: Database, experiment_id: str) -> list[str]:
    query = "SELECT run_id FROM store.runs WHERE experiment_id = ? ORDER BY queued_at, run_id"
    return db.select(lambda run_id: str(run_id), query, experiment_id)


def gpu_indices(db: Database, experiment_id: str) -> list[int]:
    """The cards that its runs have used, in the order of their first use."""
    query = "SELECT facts -> 'gpu_indices' AS used FROM store.runs WHERE experiment_id = ? ORDER BY queued_at"
    lists = db.select(lambda used: used or [], query, experiment_id)
    return list(dict.fromkeys(index for used in lists for index in used))
