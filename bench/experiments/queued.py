"""Drives the service's experiments: queues each one's next run when its last has ended."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from bench.config.load import Config
from bench.experiments import ending
from bench.experiments.bisect import automatic
from bench.experiments.confirm.request import ConfirmRequest
from bench.experiments.confirm.reruns import due_for_confirmation, plan_confirmation
from bench.experiments.context import Context
from bench.experiments.declarations import have_changed
from bench.experiments.kinds import KINDS
from bench.experiments.measured import read_measured
from bench.experiments.strategy import Finished, Measure, Strategy, WrongSetup
from bench.runner import kept
from bench.runner.locks import Waiting
from bench.scheduling.active import ActiveRuns
from bench.scheduling.run_queue import RunQueue
from bench.scheduling.unmasking import remember
from bench.spec.errors import InputError, RunError
from storage.database import Database
from storage.errors import StorageError
from storage.queries import experiments, queue, runs
from storage.records import PENDING, Experiment, Status

log = logging.getLogger("inferwatch")

_CONFIG_CHANGED = "The config changed a server or an environment that it measures. Start it again."


@dataclass
class _State:
    strategy: Strategy
    told: set[str] = field(default_factory=set)  # the runs that the strategy knows
    run_id: str | None = None  # that it is waiting for
    message: str = ""
    finding: dict[str, Any] | None = None  # so far


class QueuedExperiments:
    def __init__(self, db: Database, config: Callable[[], Config], run_queue: RunQueue, active: ActiveRuns) -> None:
        self._db, self._config, self._queue, self._active = db, config, run_queue, active
        self.context = Context.of_service(db, config)
        self._states: dict[str, _State] = {}
        self._lock = threading.Lock()  # taken before the database's

    def start(self, experiment: Experiment, moment: datetime) -> None:
        """Stores it with its first run. Raises InputError, and stores nothing, if that run cannot be queued."""
        for variant in experiment.variants:
            remember(self._db, variant["settings"])
        with self._lock, self._db.transaction():
            experiments.save(self._db, experiment)
            try:
                self._step(experiment, moment)
            except BaseException:
                self._states.pop(experiment.experiment_id, None)
                raise

    def advance(self, moment: datetime, *, waiting_too: bool = False) -> None:
        """Steps those whose run has ended. With `waiting_too`, also those that wait for time to pass."""
        with self._lock:
            for experiment in experiments.running(self._db):
                state = self._states.get(experiment.experiment_id)
                if not experiment.in_foreground and (waiting_too or not state or state.run_id):
                    self._step_or_fail(experiment, moment)
            states = list(self._states.items())
        for experiment_id, state in states:
            if (deadline := state.strategy.deadline()) and moment > deadline and (reason := self._why_waiting(state)):
                self._stop(experiment_id, "failed", f"Its time ran out. {reason}.")

    def start_confirmations(self, moment: datetime) -> None:
        def forbids_another(earlier: Experiment) -> bool:
            has_just_failed = earlier.status == "failed" and moment < earlier.queued_at + self._config().gap
            return earlier.status in ("running", "cancelled") or has_just_failed

        for run in due_for_confirmation(self.context, moment):
            if not any(map(forbids_another, experiments.about_run(self._db, run.run_id))):
                with suppress(InputError), self._lock:  # the doubt may have ended just now
                    experiment = plan_confirmation(ConfirmRequest(run.run_id), self.context, "rerun", moment)
                    experiments.save(self._db, experiment)
                    self._step_or_fail(experiment, moment)

    def start_bisection(self, moment: datetime) -> None:
        """Starts the next one that is due, or the comparison of two commits that comes before it."""
        with self._lock:
            if experiment := automatic.next_experiment(self.context, moment):
                experiments.save(self._db, experiment)
                if experiment.status == "running":
                    self._step_or_fail(experiment, moment)

    def finding_so_far(self, experiment_id: str) -> dict[str, Any] | None:
        return state.finding if (state := self._states.get(experiment_id)) else None

    def cancel(self, experiment_id: str) -> None:
        self._stop(experiment_id, "cancelled", "It was cancelled.")

    def progress(self, experiment_id: str) -> str | None:
        if not (state := self._states.get(experiment_id)):
            return None
        if (of_run := self._active.progress.get(state.run_id or "")) and of_run.is_build:
            return f"{state.message}. {of_run.message}"
        return self._why_waiting(state) or state.message or "Resuming"

    def _why_waiting(self, state: _State) -> str | None:
        """What the dispatcher says about the experiment's queued run."""
        run_id = state.run_id
        progress = self._active.progress.get(run_id) if run_id and run_id not in self._active else None
        return progress.message if progress else None

    def _stop(self, experiment_id: str, status: Status, reason: str) -> None:
        pending: list[str] = []
        try:
            with self._lock, self._db.transaction():
                if not (experiment := experiments.find(self._db, experiment_id)) or experiment.status != "running":
                    return
                if experiment.in_foreground:
                    raise InputError("a command is running this experiment by itself. Stop that command.")
                pending = [run.run_id for run in queue.pending(self._db) if run.experiment_id == experiment_id]
                for run_id in pending:
                    queue.mark_cancelled(self._db, run_id)
                self._finish(experiment, self._caught_up(experiment).strategy.give_up(status, reason))
        finally:  # also on a full disk. The cancelled run then ends the experiment later.
            for run_id in pending:
                self._active.cancel(run_id)

    def _step_or_fail(self, experiment: Experiment, moment: datetime) -> None:
        try:
            self._step(experiment, moment)
        except StorageError:
            self._states.pop(experiment.experiment_id, None)  # the next try starts from what is stored
            raise
        except Exception as error:  # which must not hold up the queue or the other experiments
            if not isinstance(error, InputError | RunError):
                log.exception("The experiment %s failed", experiment.experiment_id)
            if (state := self._states.get(experiment.experiment_id)) and not isinstance(error, WrongSetup):
                self._finish(experiment, state.strategy.give_up("failed", str(error)))
            else:
                self._finish(experiment, Finished(None, None, "failed", str(error)))

    def _step(self, experiment: Experiment, moment: datetime) -> None:
        if (state := self._caught_up(experiment)).run_id:
            return
        if have_changed(self._db, experiment, self._config()):
            self._finish(experiment, state.strategy.give_up("failed", _CONFIG_CHANGED))
            return
        match state.strategy.ask(moment):
            case Measure() as step:
                origin = experiment.origin if step.purpose == "experiment" else "rerun"
                spec = step.as_run_of(experiment, self._queue.resolve(step.request, origin))
                state.run_id, state.message = self._queue.add(spec, step.follows)[0], step.message
                state.finding = step.finding
            case Waiting(reason):
                state.message = reason
            case Finished() as finished:
                self._finish(experiment, finished)

    def _caught_up(self, experiment: Experiment) -> _State:
        """Tells the strategy about the runs that have ended since it was last told."""
        key = experiment.experiment_id
        if not (state := self._states.get(key)):
            state = self._states[key] = _State(KINDS[experiment.kind].strategy(experiment, self.context))
        awaited = None
        for run_id in (run_ids := experiments.run_ids(self._db, key)):
            if run_id in state.told or not (run := runs.find(self._db, run_id)):
                continue
            if run.status in PENDING or (run.retried_as and run.retried_as not in run_ids):  # it was lost just now
                awaited = run_id
                continue
            state.told.add(run_id)
            if not run.retried_as:
                state.strategy.tell(read_measured(self._db, run))
        state.run_id = awaited
        return state

    def _finish(self, experiment: Experiment, finished: Finished) -> None:
        kept.stop_soon(experiment.experiment_id)
        ending.store(self._db, finished.applied_to(experiment), self._config())
        self._states.pop(experiment.experiment_id, None)
