"""Runs, the queue that they wait in, and the raw records that they leave."""

from collections.abc import Sequence
from datetime import datetime

from storage.database import Database, as_row
from storage.records import MAIN_BRANCH, Check, Detail, Run, Sample


def save(db: Database, run: Run) -> None:
    db.insert("runs", [as_row(run)], replace=True)


def enqueue(db: Database, run: Run, job: str) -> None:
    with db.transaction():
        db.insert("runs", [as_row(run)])
        db.insert("jobs", [{"run_id": run.run_id, "job": job}])


def job(db: Database, run_id: str) -> str:
    return db.select(lambda job: str(job), "SELECT job FROM store.jobs WHERE run_id = ?", run_id)[0]


def finish(
    db: Database,
    run: Run,
    samples: Sequence[Sample] = (),
    details: Sequence[Detail] = (),
    checks: Sequence[Check] = (),
) -> None:
    with db.transaction():
        save(db, run)
        db.execute("DELETE FROM store.jobs WHERE run_id = ?", run.run_id)
        for table, records in (("samples", samples), ("details", details), ("checks", checks)):
            db.insert(table, [as_row(each, run_id=run.run_id, position=i) for i, each in enumerate(records)])


def find(db: Database, run_id: str) -> Run | None:
    return _first(db.select(Run, "FROM store.runs WHERE run_id = ?", run_id))


def pending(db: Database) -> list[Run]:
    """Running first, then the queue in order. Someone is waiting for an ad-hoc run, so it goes ahead."""
    query = """
        FROM store.runs WHERE status IN ('queued', 'running')
        ORDER BY status = 'queued', trigger IN ('schedule', 'starter'), queued_at
    """
    return db.select(Run, query)


def count_finished(db: Database) -> int:
    return db.select(lambda n: int(n), "SELECT count(finished_at) AS n FROM store.runs")[0]


def recent(db: Database, limit: int) -> list[Run]:
    return db.select(Run, "FROM store.runs ORDER BY queued_at DESC LIMIT ?", limit)


def latest_of_benchmarks(db: Database) -> list[Run]:
    """The last run of each benchmark that came to an end by itself."""
    query = """
        FROM store.runs WHERE status IN ('succeeded', 'failed', 'lost')
        QUALIFY row_number() OVER (PARTITION BY benchmark ORDER BY queued_at DESC) = 1
        ORDER BY benchmark
    """
    return db.select(Run, query)


def latest_of_workloads(db: Database) -> list[Run]:
    """The last successful run of each workload, newest first."""
    query = """
        FROM store.runs WHERE status = 'succeeded'
        QUALIFY row_number() OVER (PARTITION BY workload_id ORDER BY started_at DESC) = 1
        ORDER BY started_at DESC
    """
    return db.select(Run, query)


def first_of_workload(db: Database, workload_id: str) -> Run | None:
    query = "FROM store.runs WHERE workload_id = ? AND status = 'succeeded' ORDER BY started_at LIMIT 1"
    return _first(db.select(Run, query, workload_id))


def last_scheduled_success(db: Database, benchmark: str) -> Run | None:
    query = """
        FROM store.runs
        WHERE benchmark = ? AND branch = ? AND status = 'succeeded' AND trigger IN ('schedule', 'starter')
        ORDER BY started_at DESC LIMIT 1
    """
    return _first(db.select(Run, query, benchmark, MAIN_BRANCH))


def statuses(db: Database, benchmark: str) -> set[str]:
    query = "SELECT DISTINCT status FROM store.runs WHERE benchmark = ?"
    return set(db.select(lambda status: str(status), query, benchmark))


def samples(db: Database, run_id: str) -> list[Sample]:
    return db.select(Sample, _records_of("samples"), run_id)


def details(db: Database, run_id: str) -> list[Detail]:
    return db.select(Detail, _records_of("details"), run_id)


def checks(db: Database, run_id: str) -> list[Check]:
    return db.select(Check, _records_of("checks"), run_id)


def last_slot(db: Database, benchmark: str, rule: str) -> datetime | None:
    """When the schedule last fired. None if it is new, or had another rule then."""
    query = "SELECT last_slot FROM store.schedules WHERE benchmark = ? AND rule = ?"
    slots: list[datetime] = db.select(lambda last_slot: last_slot, query, benchmark, rule)
    return slots[0] if slots else None


def save_last_slot(db: Database, benchmark: str, rule: str, slot: datetime) -> None:
    db.insert("schedules", [{"benchmark": benchmark, "rule": rule, "last_slot": slot}], replace=True)


def _records_of(table: str) -> str:
    return f"SELECT * EXCLUDE (run_id, position) FROM store.{table} WHERE run_id = ? ORDER BY position"


def _first(runs: list[Run]) -> Run | None:
    return runs[0] if runs else None
