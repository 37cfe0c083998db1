"""Queues benchmarks when their cron slots come. Slots missed while the service was down make one run."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta

from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.base import BaseTrigger

from bench.service.benchmarks import Benchmark
from bench.service.cron import Cron
from bench.spec.errors import unknown
from storage import runs, schedules
from storage.database import Database
from storage.records import SCHEDULED, now

_ALWAYS = {"misfire_grace_time": None, "coalesce": True}  # however late, and then once


class _Trigger(BaseTrigger):  # type: ignore[misc]
    def __init__(self, cron: Cron) -> None:
        self.cron = cron

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return self.cron.next_after(previous_fire_time or now - timedelta(minutes=1))


class Scheduler:
    def __init__(self, db: Database, benchmarks: Sequence[Benchmark], enqueue: Callable[[Benchmark], None]) -> None:
        self._db, self._enqueue = db, enqueue
        self.schedules = _scheduled(benchmarks)
        self._timer = BackgroundScheduler(timezone=UTC)
        logging.getLogger("apscheduler").setLevel(logging.ERROR)  # it warns whenever a routine outlasts its interval

    def start(self) -> None:
        self._arm()
        self._timer.start()

    def stop(self) -> None:
        if self._timer.running:
            self._timer.shutdown()

    def reschedule(self, benchmarks: Sequence[Benchmark]) -> None:
        self.schedules = _scheduled(benchmarks)
        if self._timer.running:
            self._arm()

    def active(self) -> list[tuple[Benchmark, Cron]]:
        """The schedules that are not paused."""
        paused = schedules.paused(self._db)
        return [(benchmark, cron) for benchmark, cron in self.schedules if benchmark.name not in paused]

    def pause(self, benchmark: str, is_paused: bool) -> None:
        if benchmark not in (names := [each.name for each, _ in self.schedules]):
            raise unknown("schedule", benchmark, names)
        (schedules.pause if is_paused else schedules.resume)(self._db, benchmark, now())

    def every(self, seconds: float, routine: Callable[[], None]) -> None:
        """From the start on, and never twice at once."""
        self._timer.add_job(routine, "interval", seconds=seconds, next_run_time=now(), **_ALWAYS)

    def queue_due(self, moment: datetime) -> None:
        """In the config's order. A slot is marked in the transaction that queues its run, so it fires once."""
        for benchmark, cron in self.schedules:
            with self._db.transaction():
                if (last := schedules.last_slot(self._db, benchmark.name, str(cron))) is None:
                    schedules.begin(self._db, benchmark.name, str(cron), moment)
                elif cron.next_after(last) <= moment:
                    schedules.save_last_slot(self._db, benchmark.name, moment)
                    if not self._is_waiting(benchmark) and benchmark.name not in schedules.paused(self._db):
                        self._enqueue(benchmark)

    def _arm(self) -> None:
        for job in self._timer.get_jobs():
            if isinstance(job.trigger, _Trigger):
                job.remove()
        for cron in {cron for _, cron in self.schedules}:
            self._timer.add_job(lambda: self.queue_due(now()), _Trigger(cron), **_ALWAYS)
        schedules.keep_only(self._db, {benchmark.name for benchmark, _ in self.schedules})
        self.queue_due(now())

    def _is_waiting(self, benchmark: Benchmark) -> bool:
        """A schedule that is faster than its runs must not pile them up."""
        queued = (run for run in runs.pending(self._db) if run.status == "queued")
        return any(run.benchmark == benchmark.name and run.trigger in SCHEDULED for run in queued)


def _scheduled(benchmarks: Sequence[Benchmark]) -> list[tuple[Benchmark, Cron]]:
    return [(each, each.schedule) for each in benchmarks if each.schedule]
