"""Work that can wait until it disturbs no run on the service's machine, but not for ever."""

import platform
import time
from datetime import date

from bench.config.data_dir import Home
from bench.config.load import Config
from bench.history.retention import prune, remove_uploads
from bench.regressions import detect
from storage.database import Database
from storage.queries import queue
from storage.records import now

MAINTENANCE_SECONDS = 60.0
LONGEST_WAIT_SECONDS = 3600.0  # runs on several GPUs may overlap for ever
JUDGING_SECONDS = 5.0  # of each turn, since queued runs wait meanwhile
RETRY_SECONDS = 3600.0  # for a workload on which a detector has failed


class Maintenance:
    def __init__(self, db: Database, home: Home) -> None:
        self._db, self._home = db, home
        self._due = time.monotonic()
        self._pruned_on: date | None = None
        self._retry_at: dict[str, float] = {}  # by workload

    def run_if_due(self, config: Config) -> None:
        overdue_seconds = time.monotonic() - self._due
        if overdue_seconds < 0 or (overdue_seconds < LONGEST_WAIT_SECONDS and self._is_measuring()):
            return
        # Set first, so that a failure cannot keep the queue from its turn.
        self._due = time.monotonic() + MAINTENANCE_SECONDS
        self._judge(config)
        remove_uploads(self._db, self._home, config)
        if config.keep_raw_days and self._pruned_on != now().date():
            prune(self._db, self._home, config, config.keep_raw_days)
            self._pruned_on = now().date()

    def _judge(self, config: Config) -> None:
        """Judges what a stopped import or command has left, and now and then what a detector has failed on."""
        until = time.monotonic() + JUDGING_SECONDS
        while time.monotonic() < until and detect.judge_next(self._db, config):
            pass
        for mark in detect.failures(self._db):
            if self._retry_at.get(mark.workload_id, 0) <= time.monotonic() < until:
                self._retry_at[mark.workload_id] = time.monotonic() + RETRY_SECONDS
                detect.after_run(self._db, config, mark.workload_id)

    def _is_measuring(self) -> bool:
        return any(run.status == "running" and run.worker == platform.node() for run in queue.pending(self._db))
