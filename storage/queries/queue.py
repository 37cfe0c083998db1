"""The runs that are queued or running, and their jobs."""

from storage.database import Database, as_row
from storage.queries import runs
from storage.records import PENDING, UNATTENDED, QueueEntry, Run


def add(db: Database, run: Run, entry: QueueEntry, job: str) -> None:
    with db.transaction():
        runs.save(db, run)
        db.insert("jobs", [as_row(entry, job=job)])


def pending(db: Database) -> list[Run]:
    """Running first. Then the next runs of users' experiments that have begun, ad-hoc runs, scheduled runs and re-runs,
    and last the runs of the service's own experiments.
    """
    query = f"""
        SELECT runs.* FROM store.runs AS runs LEFT JOIN store.jobs USING (run_id) WHERE status IN {PENDING}
        ORDER BY status = 'queued', purpose = 'experiment' AND origin = 'rerun',
                 purpose <> 'experiment' OR follows IS NULL, origin IN {UNATTENDED}, queued_at
    """
    return db.select(Run, query)


def length(db: Database) -> int:
    return db.select(lambda n: int(n), "SELECT count(*) AS n FROM store.runs WHERE status = 'queued'")[0]


def entries(db: Database) -> dict[str, QueueEntry]:
    """By run id."""
    return {each.run_id: each for each in db.select(QueueEntry, "SELECT * EXCLUDE (job) FROM store.jobs")}


def job(db: Database, run_id: str) -> str:
    return db.select(lambda job: str(job), "SELECT job FROM store.jobs WHERE run_id = ?", run_id)[0]


def mark_cancelled(db: Database, run_id: str) -> None:
    db.execute("UPDATE store.jobs SET cancelled = true WHERE run_id = ?", run_id)
