"""Queues benchmarks when their cron slots come. Slots missed while the service was down make one run."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from bench.service.config import Benchmark
from bench.service.cron import Cron
from storage import runs
from storage.database import Database
from storage.records import now


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, cron: Cron) -> None:
        self._cron = cron

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return self._cron.next_after(previous_fire_time or now - timedelta(minutes=1))


class Scheduler:
    def __init__(self, db: Database, benchmarks: Sequence[Benchmark], enqueue: Callable[[Benchmark], None]) -> None:
        self._db, self._enqueue = db, enqueue
        self.schedules = [(each, each.schedule) for each in benchmarks if each.schedule]
        self._timer = BackgroundScheduler(timezone=UTC)

    def start(self) -> None:
        for cron in {cron for _, cron in self.schedules}:
            self._timer.add_job(lambda: self.queue_due(now()), _Trigger(cron), misfire_grace_time=None, coalesce=True)
        self.queue_due(now())
        self._timer.start()

    def stop(self) -> None:
        if self._timer.running:
            self._timer.shutdown()

    def queue_due(self, moment: datetime) -> None:
        """In the config's order. A slot is marked in the transaction that queues its run, so it fires once."""
        for benchmark, cron in self.schedules:
            with self._db.transaction():
                last = runs.last_slot(self._db, benchmark.name, str(cron))
                if last is not None and cron.next_after(last) > moment:
                    continue
                runs.save_last_slot(self._db, benchmark.name, str(cron), moment)
                if last is not None and not self._is_waiting(benchmark):
                    self._enqueue(benchmark)

    def _is_waiting(self, benchmark: Benchmark) -> bool:
        """A schedule that is faster than its runs must not pile them up."""
        queued = (run for run in runs.pending(self._db) if run.status == "queued")
        return any(run.benchmark == benchmark.name and run.trigger in ("schedule", "starter") for run in queued)
