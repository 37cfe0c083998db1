"""Drives an experiment in a command's own process, when there is no service."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.config.data_dir import Home
from bench.config.load import Config
from bench.experiments.abandoned import command_lock, resumed
from bench.experiments.context import Context
from bench.experiments.kinds import KINDS
from bench.experiments.measured import pooled_metrics, read_measured
from bench.experiments.strategy import Finished, Measure, Measured, Strategy, WrongSetup
from bench.history.record import completed
from bench.runner import kept
from bench.runner.outcome import Outcome
from bench.runner.spec import RunSpec
from bench.scheduling import warm_start
from bench.scheduling.foreground import gpus_for, reserved
from bench.scheduling.placement import Unfit, options_on
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import new_run, resolve
from bench.scheduling.watcher import Watcher
from bench.scheduling.workers import Lease, LocalLease, Worker, own_worker
from bench.spec.display import count
from bench.spec.events import Progress
from storage.database import Database
from storage.masking.masker import Masker
from storage.queries import experiments, runs
from storage.records import Check, Detail, Experiment, Result, Run, Sample, now


@dataclass(frozen=True)
class Foreground:
    home: Home
    config: Config
    watcher: Watcher
    store_run: Callable[[Run, Outcome], list[Check]]  # storing holds its checks to the levels that were accepted
    store_experiment: Callable[[Experiment], object]
    database: Callable[[], AbstractContextManager[Database | None]]  # None while a service has it
    _specs: dict[str, RunSpec] = field(default_factory=dict)

    def run(self, request: Any) -> str:
        """Holds the devices of all variants until the experiment has ended. Returns its id."""
        context, kind = Context(lambda: self.config, Masker.of_folder(self.home.path)), KINDS[request.kind]
        with self.database() as db:
            experiment = kind.plan(request, Context.of_service(db, context.config) if db else context, "cli")
            experiment = replace(resumed(db, experiment) if db else experiment, in_foreground=True)
            earlier = _stored_runs(db, experiment) if db else []
        strategy = kind.strategy(experiment, context)
        if earlier:
            self.watcher.say(f"Resuming {experiment.experiment_id} after its {count(len(earlier), 'run')}")
        variants = [self._resolve(RunRequest(**each)) for each in experiment.variants]
        worker = own_worker(self.config)
        if not experiment.needs_every_variant:
            variants = [each for each in variants if not _refusal(worker, each)] or variants
        together = replace(variants[0], companions=(*variants,))
        gpus, lock = gpus_for(together, self.config, self.watcher), command_lock(self.home, experiment)
        with reserved(together.all_resources, gpus, self.watcher) as reservation, lock:
            if not reservation:
                raise KeyboardInterrupt
            self.store_experiment(experiment)
            try:
                for measured in earlier:
                    strategy.tell(measured)
                lease = LocalLease(reservation, self.home.cache)
                finished = self._loop(experiment, strategy, worker, lease, context.masker)
            except WrongSetup as error:
                finished = Finished(None, None, "failed", str(error))
            finally:
                kept.stop(experiment.experiment_id, has_slots=True)
            self.store_experiment(finished.applied_to(experiment))
        Path(lock.lock_file).unlink(missing_ok=True)
        return experiment.experiment_id

    def _resolve(self, request: RunRequest) -> RunSpec:
        """Once for each request, so that all of a variant's runs get the same content of its files."""
        if (key := repr(request)) not in self._specs:
            self._specs[key] = resolve(request, self.config, "cli")
        return self._specs[key]

    def _say_if_build(self, progress: Progress) -> None:
        if progress.is_build:
            self.watcher.say(progress.message)

    def _loop(
        self, experiment: Experiment, strategy: Strategy, worker: Worker, lease: Lease, masker: Masker
    ) -> Finished:
        while isinstance(step := strategy.ask(now()), Measure):
            self.watcher.say(step.message)
            spec = step.as_run_of(experiment, self._resolve(step.request))
            run = new_run(spec)
            outcome = _refusal(worker, spec) or lease.execute(
                spec, self.home.log(run.run_id), self.watcher.cancel, self._say_if_build
            )
            checks = self.store_run(run, outcome)
            if spec.is_search:
                self._specs[repr(step.request)] = warm_start.from_results(
                    self._resolve(step.request), outcome.reported(Result)
                )
            strategy.tell(_measured(run, outcome, checks, masker))
        assert isinstance(step, Finished), "only the service can wait for time to pass"
        return step


def _refusal(worker: Worker, spec: RunSpec) -> Outcome | None:
    """The failure of a run that this machine cannot take."""
    try:
        options_on(worker, spec)
    except Unfit as error:
        return Outcome("failed", str(error))
    return None


def _stored_runs(db: Database, experiment: Experiment) -> list[Measured]:
    found = (runs.find(db, run_id) for run_id in experiments.run_ids(db, experiment.experiment_id))
    return [read_measured(db, run) for run in found if run]


def _measured(run: Run, outcome: Outcome, checks: list[Check], masker: Masker) -> Measured:
    """As the service would read it back."""
    results = [replace(each, params=masker.params(each.params)) for each in outcome.reported(Result)]
    measured = Measured(masker.run(completed(run, outcome)), results, checks, outcome.reported(Detail))
    pooled = pooled_metrics(measured.run, results)
    samples = (each for each in outcome.reported(Sample) if each.metric in pooled)
    return replace(measured, samples=[replace(each, params=masker.params(each.params)) for each in samples])
