"""The stored state of the schedules."""

from storage.database import Database
from storage.queries import browsing, schedules
from storage.records import Run

paused_since = schedules.paused


def last_runs(db: Database) -> dict[str, Run]:
    """Each benchmark's last run that ended by itself, or else its last that was cancelled."""
    return {run.benchmark: run for run in (*schedules.last_cancelled(db), *browsing.last_ended(db))}
