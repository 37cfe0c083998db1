"""Puts runs in the queue."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from bench.config.benchmarks import Benchmark
from bench.config.load import Config
from bench.history.record import record
from bench.runner.outcome import Outcome
from bench.runner.spec import RunSpec
from bench.scheduling.placement import kinds_for
from bench.scheduling.request import RunRequest
from bench.scheduling.retries import queued_twin
from bench.scheduling.roster import Roster
from bench.scheduling.submit import new_run, refuse_other_commit, resolve
from bench.scheduling.unmasking import remember, unmasked
from bench.spec.errors import InputError, unknown
from bench.spec.needs import EACH
from storage.database import Database
from storage.queries import queue
from storage.records import UNATTENDED, Origin, QueueEntry, Run, new_id, now

MAX_QUEUED = 1000  # for ad-hoc runs. A schedule has at most one run of each benchmark in the queue.


class QueueFull(InputError):
    pass


class RunQueue:
    def __init__(self, db: Database, config: Callable[[], Config], roster: Roster, wake: Callable[[], None]) -> None:
        self._db, self._config, self._roster, self._wake = db, config, roster, wake

    def submit(self, request: RunRequest, origin: Origin) -> list[str]:
        """Returns one run id, or several if the request asks for each kind of hardware."""
        return self._add_checked(self.resolve(request, origin))

    def _add_checked(self, spec: RunSpec) -> list[str]:
        if all(worker.is_local for worker in self._roster.workers()):  # another machine has a checkout of its own
            refuse_other_commit(spec)
        return self.add(spec)

    def resolve(self, request: RunRequest, origin: Origin) -> RunSpec:
        """The request may have masked settings, as that of a stored run does."""
        return resolve(unmasked(self._db, self._config(), request), self._config(), origin)

    def add(self, spec: RunSpec, follows: str | None = None) -> list[str]:
        """`follows` is the id of a run whose worker and hardware to keep."""
        is_ad_hoc = spec.origin not in UNATTENDED and not follows
        names = [each.name for each in self._roster.workers()]
        if is_ad_hoc and spec.needs.worker not in ("", *names):
            raise unknown("worker", spec.needs.worker, names or ["(none has joined)"])
        kinds = kinds_for(spec, self._roster.workers()) if spec.needs.hardware == EACH else []
        wanted = [new_run(replace(spec, needs=replace(spec.needs, hardware=kind))) for kind in kinds] or [new_run(spec)]
        remember(self._db, wanted[0].settings)
        # The queue is in the database. So without keep_text, the files are read again when the run starts.
        job = (spec if spec.settings.keep_text else replace(spec, inputs={})).job().to_json()
        with self._db.transaction():
            if spec.origin == "schedule":
                self.cancel_outdated(spec.benchmark, wanted)
            new = [run for run in wanted if not queued_twin(self._db, run)]
            if is_ad_hoc and queue.length(self._db) + len(new) > MAX_QUEUED:
                raise QueueFull(f"the queue is full, at {MAX_QUEUED:,} runs. Wait, or cancel some.")
            for run in new:
                queue.add(
                    self._db, run, QueueEntry(run.run_id, follows, spec.prepare, keep_server=spec.keep_server), job
                )
            self._db.after_commit(self._wake)
        return [run.run_id for run in new]

    def add_scheduled(self, benchmark: Benchmark) -> None:
        name, suite, settings, needs = benchmark.name, benchmark.suite, benchmark.settings, benchmark.needs
        try:
            # A saved one is resolved as a page's request, also if it has just been removed or replaced.
            spec = self.resolve(
                RunRequest(suite, name, settings, needs=needs), "dashboard" if benchmark.is_saved else "schedule"
            )
            self._add_checked(replace(spec, origin="schedule"))
        except InputError as error:  # its file has gone, say. A failed run makes sure that someone is told.
            run = Run(new_id(now()), name, suite, "schedule", settings, now(), needs=needs)
            record(self._db, run, Outcome("failed", str(error)))

    def cancel_outdated(self, benchmark: str, wanted: Sequence[Run] = ()) -> None:
        """A scheduled run that no worker can take must not keep a corrected one out of the queue."""
        current = [(self._db.masker.run(run).settings, run.needs) for run in wanted]
        with self._db.transaction():
            for old in queue.pending(self._db):
                is_scheduled = (old.benchmark, old.status, old.origin) == (benchmark, "queued", "schedule")
                if is_scheduled and (old.settings, old.needs) not in current:
                    record(self._db, old, Outcome("cancelled", "Its benchmark or its workers changed while it waited."))
