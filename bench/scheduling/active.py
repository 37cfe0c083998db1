"""The runs in progress. Each has a thread, which executes it and stores its outcome."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from bench.config.data_dir import Home
from bench.config.load import Config
from bench.history.record import record
from bench.history.retention import remove_uploads
from bench.regressions import detect
from bench.runner import kept
from bench.runner.locks import RETRY_SECONDS
from bench.runner.outcome import Outcome
from bench.runner.spec import RunSpec
from bench.scheduling import retries
from bench.scheduling.placement import Option
from bench.scheduling.spool import Spool
from bench.scheduling.submit import with_inputs
from bench.scheduling.workers import Lease
from bench.spec.errors import InputError, RunError
from bench.spec.events import Progress
from bench.spec.job import Job
from storage.database import Database
from storage.errors import StorageError, WriteError
from storage.queries import queue, runs
from storage.records import Run, now

log = logging.getLogger("inferwatch")


@dataclass
class _Active:
    thread: threading.Thread
    stop: threading.Event = field(default_factory=threading.Event)
    cancelled: bool = False  # by a user, rather than by its machine stopping


class ActiveRuns:
    def __init__(self, db: Database, home: Home, config: Callable[[], Config], on_end: Callable[[], None]) -> None:
        self._db, self._home, self._config, self._on_end = db, home, config, on_end
        self._lock = threading.Lock()  # makes starting and cancelling a run exclude each other
        self._active: dict[str, _Active] = {}
        self._spool = Spool(home.path / "unstored")
        # The workers of experiments whose last run has ended, by that run. They wait for the experiment's next one.
        self._between_turns: dict[str, str] = {}
        self.stopping = threading.Event()
        self.progress: dict[str, Progress] = {}  # of running runs, and why queued ones wait

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._active

    def start(self, run_id: str, spec: RunSpec, option: Option, lease: Lease) -> None:
        """Takes over the lease. If the run cannot start after all, the lease is released."""
        with self._lock:
            try:
                with self._db.transaction():  # a schedule may be replacing it
                    queued = runs.find(self._db, run_id)
                    is_held = option.worker.name in self._between_turns.values()
                    if self.stopping.is_set() or is_held or not queued or queued.status != "queued":
                        lease.release()
                        return
                    run = replace(queued, status="running", started_at=now())
                    runs.save(self._db, run := replace(run, worker=option.worker.name, hardware_kind=option.kind))
            except BaseException:
                lease.release()
                raise
            self.progress[run_id] = Progress("Starting")
            thread = threading.Thread(target=self._execute_and_record, args=(queued, run, spec, lease), daemon=True)
            self._active[run_id] = _Active(thread)
            thread.start()

    def cancel(self, run_id: str) -> None:
        with self._lock:
            if active := self._active.get(run_id):
                active.cancelled = True
                active.stop.set()
                with suppress(WriteError):  # it may be what has filled the disk
                    queue.mark_cancelled(self._db, run_id)
            elif run := runs.find(self._db, run_id):
                self.end(run, Outcome("cancelled"))

    def stop(self) -> None:
        """Runs in progress go back to the queue."""
        with self._lock:
            self.stopping.set()
            active = list(self._active.values())
        for each in active:
            each.stop.set()
        for each in active:
            each.thread.join()
        kept.stop_all()

    def clean_up(self) -> None:
        """Ends the runs that a killed service left, and those that it was cancelling."""
        with self._lock:
            self._between_turns = {key: name for key, name in self._between_turns.items() if key in self._active}
            cancelled = {run_id for run_id, entry in queue.entries(self._db).items() if entry.cancelled}
            for run in queue.pending(self._db):
                if run.run_id not in self._active and (run.status == "running" or run.run_id in cancelled):
                    self._end_abandoned(run)
            self._spool.discard_others(self._active)

    def end(self, run: Run, outcome: Outcome) -> None:
        if outcome.status == "lost":
            retries.lose(self._db, run.run_id, str(outcome.error), self._config().retries)
        else:
            try:
                run = record(self._db, run, outcome)
            except StorageError:
                if run.status == "running":
                    self._spool.keep(run.run_id, outcome)
                raise
        self._spool.discard(run.run_id)
        self.progress.pop(run.run_id, None)
        log.info("%s (%s): %s", run.benchmark, run.run_id, outcome.error or outcome.status)
        remove_uploads(self._db, self._home, self._config())
        detect.after_run(self._db, self._config(), run.workload_id)

    def _end_abandoned(self, run: Run) -> None:
        try:
            self.end(run, self._spool.find(run.run_id) or Outcome("lost", "The service was killed while this ran."))
        except StorageError:
            raise
        except Exception as error:  # or it would hold up the queue for ever
            self.end(run, _failure(run, error))

    def _execute_and_record(self, queued: Run, run: Run, spec: RunSpec, lease: Lease) -> None:
        log.info("Started %s (%s) on %s", run.benchmark, run.run_id, run.worker)
        try:
            self._spool.reserve(run.run_id)
            outcome = self._execute(run, spec, lease)
            if spec.companions:
                with self._lock:
                    self._between_turns[run.run_id] = str(run.worker)
            self._retry_until_stored(run, lambda: self._store(queued, run, outcome))
        except Exception as error:
            failure = _failure(run, error)
            self._retry_until_stored(run, lambda: self.end(run, failure))
        finally:
            lease.release()  # only now: storing and detection take CPU time, which the next run would feel
            with self._lock:
                self._active.pop(run.run_id, None)
            self._on_end()

    def _execute(self, run: Run, spec: RunSpec, lease: Lease) -> Outcome:
        try:
            job = Job.from_json(queue.job(self._db, run.run_id))
            spec = with_inputs(replace(spec, inputs=job.inputs, confined=job.confined))
        except (InputError, RunError) as error:
            return Outcome("failed", str(error))

        def note(progress: Progress) -> None:
            self.progress[run.run_id] = progress

        outcome = lease.execute(spec, self._home.log(run.run_id), self._active[run.run_id].stop, note)
        return replace(outcome.masked(self._db.masker), worker=run.worker)

    def _store(self, queued: Run, run: Run, outcome: Outcome) -> None:
        """A run that was interrupted by a service or a worker stopping goes back to the queue."""
        if self._active[run.run_id].cancelled:
            outcome = Outcome("cancelled") if outcome.status == "lost" else outcome
        elif outcome.status == "cancelled" or (outcome.status == "lost" and self.stopping.is_set()):
            if not (twin := retries.queued_twin(self._db, run)):
                runs.save(self._db, queued)
                self._spool.discard(run.run_id)
                return
            error = f"It was interrupted, and its schedule has queued {twin.run_id} already."
            outcome = replace(outcome, status="cancelled", error=error)
        self.end(run, outcome)

    def _retry_until_stored(self, run: Run, store: Callable[[], None]) -> None:
        """Tries until there is room. If the service stops first, its next start stores the spooled outcome."""
        while True:
            try:
                store()
            except StorageError as error:
                self.progress[run.run_id] = Progress(f"Finished, and waiting to be stored. {error}")
                if not self.stopping.wait(RETRY_SECONDS):
                    continue
            return


def _failure(run: Run, error: Exception) -> Outcome:
    log.error("Run %s failed in the service", run.run_id, exc_info=error)
    return Outcome("failed", f"The service could not run or store this: {error}")
