"""Starts queued runs as their slots come free, and sees each to its end."""

import logging
import threading
from dataclasses import dataclass, field, replace

from bench.service.config import Config
from bench.service.executor import execute
from bench.service.gpus import find_gpus
from bench.service.home import Home
from bench.service.outcome import Outcome
from bench.service.recording import record
from bench.service.requests import with_inputs
from bench.service.slots import Reservation, Slots
from bench.service.workers import local_worker
from bench.spec.errors import InputError, RunError
from bench.spec.events import Progress
from bench.spec.job import Job
from storage import runs
from storage.database import Database
from storage.records import RERUNS, Run, now

log = logging.getLogger("inferwatch")

RETRY_SECONDS = 2.0  # a slot that another program holds comes free without telling us


@dataclass
class _Active:
    thread: threading.Thread
    stop: threading.Event = field(default_factory=threading.Event)
    cancelled: bool = False  # by a user, rather than by the service stopping


class Dispatcher:
    def __init__(self, db: Database, home: Home, config: Config) -> None:
        self._db, self._home = db, home
        self._lock = threading.Lock()  # makes starting and cancelling a run exclude each other
        self._wake = threading.Event()
        self._stopping = False
        self._active: dict[str, _Active] = {}
        self._thread = threading.Thread(target=self._loop, name="dispatcher", daemon=True)
        self.progress: dict[str, Progress] = {}  # of running runs, and why queued ones wait
        self.configure(config)

    def configure(self, config: Config) -> None:
        """For the runs that have not started yet."""
        self._config, self._slots = config, Slots(find_gpus(config.gpus), config.servers, config.environments)
        self.worker = local_worker(self._slots.gpus)
        self.wake()

    def start(self) -> None:
        for run in runs.pending(self._db):
            if run.status == "running":
                self._end(run, Outcome("lost", "The service was killed while this ran. Run it again."))
        self._thread.start()

    def stop(self) -> None:
        """Runs in progress go back to the queue."""
        with self._lock:
            self._stopping = True
            active = list(self._active.values())
        self.wake()
        for each in active:
            each.stop.set()
        for thread in (self._thread, *(each.thread for each in active)):
            if thread.is_alive():
                thread.join()

    def wake(self) -> None:
        self._wake.set()

    def cancel(self, run_id: str) -> None:
        with self._lock:
            if active := self._active.get(run_id):
                active.cancelled = True
                active.stop.set()
            elif run := runs.find(self._db, run_id):
                self._end(run, Outcome("cancelled"))

    def _loop(self) -> None:
        while True:
            self._wake.clear()
            with self._lock:
                if self._stopping:
                    return
                try:
                    waiting = self._start_what_fits()
                except Exception:  # a full disk, say; the queue must outlive it
                    log.exception("Could not start the queued runs")
                    waiting = True
            self._wake.wait(RETRY_SECONDS if waiting else None)

    def _start_what_fits(self) -> bool:
        """Whether any run is left waiting. None overtakes an earlier one in its line."""
        blocked: dict[str, str] = {}
        for run in runs.pending(self._db):
            if run.status != "queued":
                continue
            try:
                line = self._slots.line_of(run.settings)
                reservation = blocked.get(line) or self._slots.reserve(run.settings)
            except RunError as error:
                self._end(run, Outcome("failed", str(error)))
                continue
            if isinstance(reservation, str):
                blocked[line] = reservation
                self.progress[run.run_id] = Progress(reservation)
            else:
                self._start(run, reservation)
        return bool(blocked)

    def _start(self, queued: Run, reservation: Reservation) -> None:
        try:
            runs.save(self._db, replace(queued, status="running", started_at=now(), worker=self.worker.name))
        except BaseException:
            reservation.release()
            raise
        self.progress[queued.run_id] = Progress("Starting")
        thread = threading.Thread(target=self._see_through, args=(queued, reservation), daemon=True)
        self._active[queued.run_id] = _Active(thread)
        thread.start()

    def _see_through(self, run: Run, reservation: Reservation) -> None:
        active = self._active[run.run_id]
        log.info("Started %s (%s)", run.benchmark, run.run_id)
        try:
            outcome = execute(
                with_inputs(Job.from_json(runs.job(self._db, run.run_id))),
                reservation,
                log=self._home.log(run.run_id),
                cache_dir=self._home.cache,
                cancel=active.stop,
                on_progress=lambda progress: self.progress.__setitem__(run.run_id, progress),
                prepare=run.trigger not in RERUNS or self._may_be_replaced(reservation),
            )
            if outcome.status == "cancelled" and not active.cancelled:
                runs.save(self._db, run)
            else:
                self._end(run, outcome)
        except InputError as error:
            self._end(run, Outcome("failed", str(error)))
        except Exception as error:
            log.exception("Run %s failed in the service", run.run_id)
            self._end(run, Outcome("failed", f"The service could not run or store this: {error}"))
        finally:
            reservation.release()
            with self._lock:
                del self._active[run.run_id]
            self.wake()

    def _may_be_replaced(self, reservation: Reservation) -> bool:
        """A re-run is to measure what the run before it did, so it is prepared only if another may have undone that."""
        own, others = reservation.environment, self._config.environments.values()
        return any(each.prepare and own.shares_place_with(each, in_process=not reservation.server) for each in others)

    def _end(self, run: Run, outcome: Outcome) -> None:
        record(self._db, run, outcome, self._config)
        self.progress.pop(run.run_id, None)
        log.info("%s (%s): %s", run.benchmark, run.run_id, outcome.error or outcome.status)
