"""Starts queued runs as workers come free."""

import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from bench.config.data_dir import Home
from bench.config.load import Config
from bench.runner.locks import RETRY_SECONDS, Waiting
from bench.runner.outcome import Outcome
from bench.runner.spec import Resources, RunSpec
from bench.scheduling import warm_start
from bench.scheduling.active import ActiveRuns
from bench.scheduling.maintenance import MAINTENANCE_SECONDS, Maintenance
from bench.scheduling.placement import Option, Unfit, asks_the_same, options_on, place, without_unfit_companions
from bench.scheduling.roster import Roster
from bench.scheduling.submit import restore
from bench.scheduling.unmasking import unmasked
from bench.spec.errors import InputError, RunError
from bench.spec.events import Progress
from storage.database import Database
from storage.errors import StorageError
from storage.queries import experiments, queue, runs
from storage.records import QueueEntry, Run

log = logging.getLogger("inferwatch")

REFUSAL_SECONDS = 30.0  # until a worker that lacked a run's folder is asked again

Lane = tuple[str, str, str]  # a worker, a kind of its hardware, and the device or the server that runs wait for


@dataclass
class _Queued:
    """What has been worked out about a queued run."""

    spec: RunSpec
    config: Config  # that the spec was resolved with
    previous: Run | None  # whose worker and hardware it keeps
    used_gpus: list[int]  # by the earlier runs of its experiment
    refused: dict[str, Unfit] = field(default_factory=dict)  # by worker
    since: float = field(default_factory=time.monotonic)


class Dispatcher:
    def __init__(self, db: Database, home: Home, config: Callable[[], Config], roster: Roster) -> None:
        self._db, self._home, self._config, self._roster = db, home, config, roster
        self._wake = threading.Event()
        self._queued: dict[str, _Queued] = {}
        self._maintenance = Maintenance(db, home)
        self._thread = threading.Thread(target=self._loop, name="dispatcher", daemon=True)
        self.active = ActiveRuns(db, home, config, self.wake)
        self.before_dispatch: Callable[[], None] = lambda: None  # lets experiments queue their next runs
        roster.on_change = self.wake

    def start(self) -> None:
        self._thread.start()

    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self) -> None:
        self.active.stop()
        self.wake()
        if self._thread.is_alive():
            self._thread.join()

    def wake(self) -> None:
        self._wake.set()

    def _loop(self) -> None:
        while not self.active.stopping.is_set():
            self._wake.clear()
            is_any_waiting = True
            try:
                self._maintenance.run_if_due(self._config())  # here, so that it gets its turn between two runs
                self.active.clean_up()
                self.before_dispatch()
                is_any_waiting = self._start_what_fits()
            except StorageError as error:
                log.error("Could not start the queued runs. %s", error)
            except Exception:  # the queue must outlive it
                log.exception("Could not start the queued runs")
            if not self.active.stopping.is_set():
                self._wake.wait(RETRY_SECONDS if is_any_waiting else MAINTENANCE_SECONDS)

    def _start_what_fits(self) -> bool:
        """Returns whether any run is left waiting. Runs that need the same device start in queue order."""
        pending = [run for run in queue.pending(self._db) if run.status == "queued" and run.run_id not in self.active]
        entries, lack, config = queue.entries(self._db), self._home.lack_of_room(), self._config()
        fresh_since = time.monotonic() - REFUSAL_SECONDS
        known = {key: each for key, each in self._queued.items() if each.config is config and each.since > fresh_since}
        self._queued, blocked, progress = {}, dict[Lane, Waiting](), self.active.progress
        for run in (each for each in pending if each.run_id in entries):
            try:
                self._queued[run.run_id] = known.get(run.run_id) or self._work_out(run, entries[run.run_id], config)
                waiting = Waiting(f"Waiting for room: {lack}") if lack else self._offer(run.run_id, blocked)
            except (RunError, InputError) as error:
                self.active.end(run, Outcome("failed", str(error)))
                self.wake()  # for its experiment, if it has one
            else:
                if waiting:
                    progress[run.run_id] = Progress(self._db.masker.message(waiting.reason))
        for run_id in [key for key in list(progress) if key not in self._queued and key not in self.active]:
            progress.pop(run_id, None)  # of a run that was cancelled while it was being offered
        return any(run_id not in self.active for run_id in self._queued)

    def _work_out(self, run: Run, entry: QueueEntry, config: Config) -> _Queued:
        def spec_of(own: Run) -> RunSpec:
            return restore(unmasked(self._db, config, own), config)

        experiment = experiments.find(self._db, run.experiment_id) if run.experiment_id else None
        variants = experiment.variants if experiment else []
        companions = (
            spec_of(replace(run, **{key: each[key] for key in ("suite", "settings", "needs")})) for each in variants
        )
        spec = replace(
            warm_start.from_history(self._db, spec_of(run)),
            prepare=entry.prepare,
            keep_server=entry.keep_server,
            companions=tuple(companions),
        )
        previous = runs.find(self._db, entry.follows) if entry.follows else self._last_like(run)
        if experiment and not experiment.needs_every_variant:
            workers = self._roster.workers()
            began_on = [each for each in workers if previous and each.name == previous.worker]
            spec = without_unfit_companions(spec, began_on or workers)
        used_gpus = experiments.gpu_indices(self._db, experiment.experiment_id) if experiment and variants else []
        return _Queued(spec, config, previous, used_gpus)

    def _last_like(self, run: Run) -> Run | None:
        """In a fleet, a benchmark stays on the hardware of its last scheduled run."""
        if not self._roster.is_fleet or run.purpose != "trend" or run.benchmark not in self._config().benchmarks:
            return None
        last = runs.last_scheduled_success(self._db, run)
        return last if last and asks_the_same(run, last) else None

    def _offer(self, run_id: str, blocked: dict[Lane, Waiting]) -> Waiting | None:
        """Starts the run if a worker is free. Raises RunError if none ever will be."""
        queued, workers = self._queued[run_id], self._roster.workers()
        spec, previous = queued.spec, queued.previous
        options = place(spec, workers, previous, queued.refused) if self._roster.is_fleet else self._own_options(spec)
        if isinstance(options, Waiting):
            return options
        reasons = []
        for option in (_on_same_gpus(each, spec, queued.used_gpus) for each in options):
            name, lanes = option.worker.name, [_lane(each, option) for each in spec.all_resources]
            ahead = next((blocked[lane] for lane in lanes if lane in blocked), None)
            try:
                lease = ahead or self._roster.reserve(option, spec, run_id)
            except RunError as error:
                if not self._roster.is_fleet:
                    raise
                queued.refused[name] = Unfit(str(error).rstrip("."))
                return self._offer(run_id, blocked)
            if not isinstance(lease, Waiting):
                has_moved = previous is not None and previous.worker != name
                self.active.start(run_id, replace(spec, prepare=spec.prepare or has_moved), option, lease)
                return None
            blocked |= dict.fromkeys(lanes, lease)
            reasons.append(f"{lease.reason} (on {name})" if len(workers) > 1 else lease.reason)
        return Waiting(f"{reasons[0]}, as on {len(reasons) - 1} more" if len(reasons) > 1 else reasons[0])

    def _own_options(self, spec: RunSpec) -> list[Option]:
        try:
            return options_on(self._roster.workers()[0], spec)
        except Unfit as error:
            if spec.needs.is_empty:
                raise
            raise RunError(f"The service's machine is the only worker. {error}") from None


def _lane(resources: Resources, option: Option) -> Lane:
    """A run that waits for a server or an environment holds up no run that does not need it."""
    if resources.server:
        awaited = f"server {resources.server.name}"
    else:
        prepared = resources.environment.name if resources.environment.prepare else ""
        awaited = f"{'gpu' if option.gpus else 'cpu'} {prepared}"
    return option.worker.name, option.kind, awaited


def _on_same_gpus(option: Option, spec: RunSpec, used: list[int]) -> Option:
    """An experiment waits for the cards that it began on, since two cards of one model differ in speed."""
    same = [gpu for index in used for gpu in option.gpus if gpu.index == index]
    is_enough = len(same) >= max(each.gpus for each in spec.all_resources)
    others = [] if same and is_enough else [gpu for gpu in option.gpus if gpu not in same]
    return replace(option, gpus=(*same, *others))
