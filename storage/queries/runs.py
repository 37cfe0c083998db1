"""Runs, and the raw records that they leave."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from storage.database import Database, as_row
from storage.order import PLACE, reordering
from storage.records import CONCLUSION, MAIN_BRANCH, SCHEDULED, Check, Detail, Place, Run, Sample

IS_POINT = "status = 'succeeded' AND purpose = 'trend' AND exclusion IS NULL"


def save(db: Database, run: Run) -> None:
    db.insert("runs", [as_row(run)], replace=True)


def finish(
    db: Database,
    run: Run,
    samples: Sequence[Sample] = (),
    details: Sequence[Detail] = (),
    checks: Sequence[Check] = (),
) -> None:
    with db.transaction():
        save(db, run)
        if run.workload_id:
            db.execute(reordering("workload_id = ?"), run.workload_id)
        db.execute("DELETE FROM store.jobs WHERE run_id = ?", run.run_id)
        for table, records in (("samples", samples), ("details", details), ("checks", checks)):
            db.insert(table, [as_row(each, run_id=run.run_id, position=i) for i, each in enumerate(records)])


def find(db: Database, run_id: str) -> Run | None:
    return _first(db.select(Run, "FROM store.runs WHERE run_id = ?", run_id))


def recent(db: Database, limit: int) -> list[Run]:
    return db.select(Run, "FROM store.runs ORDER BY queued_at DESC LIMIT ?", limit)


def first_of_workload(db: Database, workload_id: str, since: datetime | None = None) -> Run | None:
    """Of those that still have their details."""
    query = f"""
        FROM store.runs WHERE workload_id = ? AND {IS_POINT} AND NOT pruned AND coalesce(started_at >= ?, true)
        ORDER BY started_at LIMIT 1
    """
    return _first(db.select(Run, query, workload_id, since))


def last_of_workload(
    db: Database, workload_id: str, before: datetime | None = None, *, precedes: Place | None = None
) -> Run | None:
    """The last point in the history's order, among those measured `before` a time, or that come before a place."""
    query = f"""
        FROM store.runs WHERE run_id = (
            SELECT arg_max(run_id, {PLACE}) FROM store.runs
            WHERE workload_id = ? AND {IS_POINT} AND coalesce(started_at < ?, true)
            {f"AND {PLACE} < (?, ?, ?)" if precedes else ""}
        )
    """
    return _first(db.select(Run, query, workload_id, before, *(precedes or ())))


def benchmarks_of_workload(db: Database, workload_id: str) -> list[str]:
    """The names that its runs bear: those of scheduled runs first, then in the order of their first run."""
    query = f"""
        SELECT benchmark FROM store.runs WHERE workload_id = ?
        GROUP BY benchmark ORDER BY bool_or(origin IN {SCHEDULED}) DESC, min(queued_at), benchmark
    """
    return db.select(lambda benchmark: str(benchmark), query, workload_id)


def workloads_with(db: Database, text: str) -> list[tuple[str, dict[str, Any]]]:
    """The ids and identities of those whose identity contains the text, oldest first."""
    query = """
        SELECT workload_id, identity FROM store.runs WHERE workload_id IS NOT NULL AND contains(identity::VARCHAR, ?)
        GROUP BY ALL ORDER BY min(queued_at)
    """
    return db.select(lambda workload_id, identity: (workload_id, identity), query, text)


def values_of_fact(db: Database, workload_id: str, name: str) -> set[str | None]:
    """Among the workload's runs, with None for those that lack it."""
    query = "SELECT DISTINCT facts ->> ? AS value FROM store.runs WHERE workload_id = ?"
    return set(db.select(lambda value: value, query, name, workload_id))


def has_own_run_at(db: Database, workload_id: str, commit: str) -> bool:
    """Whether the workload was measured at that commit here, and not only in an imported run."""
    query = "SELECT count(*) AS n FROM store.runs WHERE workload_id = ? AND commit = ? AND import_id IS NULL"
    return db.select(lambda n: bool(n), query, workload_id, commit)[0]


def active_since(db: Database, moment: datetime) -> list[Run]:
    """Those queued or finished here since then. Oldest first, and without their facts, which are most of their size."""
    query = """
        SELECT * EXCLUDE (facts) FROM store.runs WHERE greatest(queued_at, finished_at) >= ? AND import_id IS NULL
        ORDER BY queued_at
    """
    return db.select(Run, query, moment)


def last_scheduled_success(db: Database, like: Run) -> Run | None:
    """Of that run's benchmark; where that runs on several kinds of hardware, on the same."""
    query = f"""
        FROM store.runs
        WHERE benchmark = ? AND branch = ? AND status = 'succeeded' AND origin IN {SCHEDULED}
          AND (needs ->> 'hardware') IS NOT DISTINCT FROM ?
        ORDER BY started_at DESC LIMIT 1
    """
    return _first(db.select(Run, query, like.benchmark, MAIN_BRANCH, like.needs.get("hardware")))


def last_searches(db: Database, suite: str, settings: dict[str, Any], limit: int) -> list[Run]:
    """Runs that succeeded with those settings, and with `auto` in place of a sweep. The newest comes first."""
    query = f"""
        SELECT * EXCLUDE (facts) FROM store.runs
        WHERE suite = ? AND status = 'succeeded' AND exclusion IS NULL AND contains(settings::VARCHAR, '["auto"]')
          {"AND (settings ->> ?) = ? " * len(settings)}
        ORDER BY started_at DESC LIMIT ?
    """
    return db.select(Run, query, suite, *(part for pair in settings.items() for part in pair), limit)


def statuses(db: Database, benchmark: str) -> set[str]:
    query = "SELECT DISTINCT status FROM store.runs WHERE benchmark = ?"
    return set(db.select(lambda status: str(status), query, benchmark))


def samples(db: Database, run_id: str, *metrics: str, limit: int | None = None) -> list[Sample]:
    """Of these metrics, or of all."""
    return db.select(Sample, f"{_records_of('samples', 'metric', metrics)} LIMIT ?", run_id, *metrics, limit)


def details(db: Database, run_id: str, *kinds: str, limit: int | None = None) -> list[Detail]:
    """Of these kinds, or of all."""
    return db.select(Detail, f"{_records_of('details', 'kind', kinds)} LIMIT ?", run_id, *kinds, limit)


def conclusions(db: Database, run_id: str) -> list[str]:
    query = "SELECT data ->> 'text' AS text FROM store.details WHERE run_id = ? AND kind = ? ORDER BY position"
    return db.select(lambda text: str(text), query, run_id, CONCLUSION)


def checks(db: Database, run_id: str) -> list[Check]:
    return db.select(Check, _records_of("checks"), run_id)


def _records_of(table: str, column: str = "", among: Sequence[str] = ()) -> str:
    chosen = f"AND {column} IN ({', '.join('?' * len(among))})" if among else ""
    return f"SELECT * EXCLUDE (run_id, position) FROM store.{table} WHERE run_id = ? {chosen} ORDER BY position"


def _first(runs: list[Run]) -> Run | None:
    return runs[0] if runs else None
