"""Removes the raw records of old runs. Their results, checks, conclusions and alerts stay."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from storage.database import AMONG, Database
from storage.records import CONCLUSION, PENDING

_AMONG = f"run_id {AMONG}"


@dataclass(frozen=True)
class UploadUse:
    name: str  # its path within the folder of uploads
    queued_at: datetime  # of the last run or experiment that names it
    keeps_text: bool  # whether that one does
    is_needed: bool  # by one that has not ended


def upload_uses(db: Database) -> list[UploadUse]:
    query = rf"""
        WITH naming AS (
            SELECT settings::VARCHAR AS text, queued_at, (settings ->> 'keep_text') IS DISTINCT FROM 'false' AS keeps,
                   status IN {PENDING} AS is_needed FROM store.runs
            UNION ALL
            SELECT concat(plan, variants), queued_at, true, true FROM store.experiments WHERE status = 'running'
        )
        SELECT name, max(queued_at) AS queued_at, arg_max(keeps, queued_at) AS keeps_text,
               bool_or(is_needed) AS is_needed
        FROM (SELECT *, unnest(regexp_extract_all(text, '/uploads/([0-9a-f]{{12}}/[\w.-]+)', 1)) AS name FROM naming)
        GROUP BY name
    """
    return db.select(UploadUse, query)


def prunable(db: Database, before: datetime) -> list[str]:
    """Not the first run of an alert, which is its evidence, and is pinned when the alert is accepted.

    Nor those of a running experiment, which reads them again after a restart.
    """
    query = f"""
        SELECT run_id FROM store.runs ANTI JOIN store.alerts USING (run_id)
        WHERE NOT pruned AND status NOT IN {PENDING} AND coalesce(finished_at, queued_at) < ?
          AND coalesce(experiment_id, '') NOT IN (SELECT experiment_id FROM store.experiments WHERE status = 'running')
    """
    return db.select(lambda run_id: str(run_id), query, before)


def prune(db: Database, run_ids: Collection[str], *, dry_run: bool = False) -> dict[str, int]:
    """How many of each there were."""
    counts = {"runs": len(run_ids)}
    with db.transaction():
        for table, condition in {"samples": _AMONG, "details": f"{_AMONG} AND kind <> '{CONCLUSION}'"}.items():
            query = f"SELECT count(*) AS n FROM store.{table} WHERE {condition}"
            counts[table] = db.select(lambda n: int(n), query, list(run_ids))[0]
            if not dry_run:
                db.execute(f"DELETE FROM store.{table} WHERE {condition}", list(run_ids))
        if not dry_run:
            db.execute(f"UPDATE store.runs SET pruned = true WHERE {_AMONG}", list(run_ids))
    return counts
