"""What the scheduler remembers of each benchmark's schedule, and the schedules that users have saved."""

from collections.abc import Collection
from datetime import datetime

from storage.database import Database, as_row
from storage.records import MAIN_BRANCH, Run, SavedSchedule


def saved(db: Database) -> list[SavedSchedule]:
    return db.select(SavedSchedule, "FROM store.saved_schedules ORDER BY name")


def save(db: Database, schedule: SavedSchedule) -> None:
    db.insert("saved_schedules", [as_row(schedule)], replace=True)


def remove(db: Database, name: str) -> None:
    db.execute("DELETE FROM store.saved_schedules WHERE name = ?", name)


def last_slot(db: Database, benchmark: str, rule: str) -> datetime | None:
    """When the schedule last fired. None if it is new, or had another rule then."""
    query = "SELECT last_slot FROM store.schedules WHERE benchmark = ? AND rule = ?"
    slots: list[datetime] = db.select(lambda last_slot: last_slot, query, benchmark, rule)
    return slots[0] if slots else None


def begin(db: Database, benchmark: str, rule: str, moment: datetime) -> None:
    db.insert("schedules", [{"benchmark": benchmark, "rule": rule, "last_slot": moment, "since": moment}], replace=True)


def save_last_slot(db: Database, benchmark: str, slot: datetime) -> None:
    db.execute("UPDATE store.schedules SET last_slot = ? WHERE benchmark = ?", slot, benchmark)


def keep_only(db: Database, benchmarks: Collection[str]) -> None:
    """So that one which comes back is new: it has missed no slot, and is not overdue. A pause stays."""
    for name in db.select(lambda benchmark: str(benchmark), "SELECT benchmark FROM store.schedules"):
        if name not in benchmarks:
            db.execute("DELETE FROM store.schedules WHERE benchmark = ?", name)


def paused(db: Database) -> dict[str, datetime]:
    """Since when."""
    return dict(db.select(lambda benchmark, since: (benchmark, since), "FROM store.pauses"))


def pause(db: Database, benchmark: str, moment: datetime) -> None:
    db.execute("INSERT OR IGNORE INTO store.pauses VALUES (?, ?)", benchmark, moment)


def resume(db: Database, benchmark: str, moment: datetime) -> None:
    """It has then missed no slot, and is not overdue."""
    with db.transaction():
        if benchmark in paused(db):
            db.execute("DELETE FROM store.pauses WHERE benchmark = ?", benchmark)
            query = "UPDATE store.schedules SET since = ?, last_slot = ? WHERE benchmark = ?"
            db.execute(query, moment, moment, benchmark)


def last_results(db: Database, until: datetime) -> dict[str, tuple[datetime, datetime | None]]:
    """For each schedule: when it began, and when its benchmark last gave an undisturbed result on main until then."""
    query = """
        SELECT schedule.benchmark, since, max(finished_at) AS last
        FROM store.schedules AS schedule LEFT JOIN (
            FROM store.runs WHERE status = 'succeeded' AND NOT disturbed AND branch = ? AND purpose = 'trend'
              AND origin <> 'import' AND finished_at <= ?
        ) USING (benchmark)
        GROUP BY ALL
    """
    return dict(db.select(lambda benchmark, since, last: (benchmark, (since, last)), query, MAIN_BRANCH, until))


def last_cancelled(db: Database) -> list[Run]:
    """Each benchmark's last run that was cancelled, apart from those of experiments."""
    query = """
        FROM store.runs WHERE run_id IN (
            SELECT arg_max(run_id, queued_at) FROM store.runs WHERE status = 'cancelled' AND purpose = 'trend'
            GROUP BY benchmark
        )
    """
    return db.select(Run, query)


def waiting_since(db: Database) -> dict[str, datetime]:
    """For each benchmark with scheduled runs in the queue: when the oldest was queued."""
    query = """
        SELECT benchmark, min(queued_at) AS since FROM store.runs WHERE status = 'queued' AND origin = 'schedule'
        GROUP BY ALL
    """
    return dict(db.select(lambda benchmark, since: (benchmark, since), query))
