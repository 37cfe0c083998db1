"""The strategy that measures a run again: to confirm a suspected change, or in place of a disturbed run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Literal

from bench.config.cron import Cron
from bench.config.load import Config
from bench.experiments.confirm.request import ConfirmRequest
from bench.experiments.context import Context
from bench.experiments.strategy import Finished, Measure, Measured
from bench.runner.locks import Waiting
from bench.scheduling.request import RunRequest
from bench.spec.display import when
from bench.spec.environments import Environment
from bench.spec.errors import InputError, existing
from bench.spec.events import BUILD, UNCOMMITTED
from bench.spec.suite import on_server
from storage.records import (
    MAIN_BRANCH,
    PENDING,
    UNATTENDED,
    Alert,
    Experiment,
    Origin,
    Purpose,
    Run,
    Status,
    new_id,
    now,
)

DAY = timedelta(days=1)

# settled: nothing is in doubt any more. superseded: a newer run has taken the original's place.
Ending = Literal["settled", "superseded", "undecided"]
_NOTHING_TO_DO: dict[Ending, str] = {
    "settled": "no change in its series is in doubt",
    "superseded": "there is a later run of the same work. Name that",
    "undecided": "it has had all the re-runs that the config allows",
}


@dataclass(frozen=True)
class Rerun:
    point: Run  # the workload's latest, which is to be repeated
    purpose: Purpose


def next_rerun(
    original: Run, recent: Sequence[Run], is_doubted: bool, schedule: Cron | None, config: Config, moment: datetime
) -> Rerun | Waiting | Ending:
    """`recent` are the runs of the original's benchmark, oldest first."""
    own = [run for run in recent if run.purpose != "experiment" and run.branch == MAIN_BRANCH]
    points = [run for run in own if run.workload_id == original.workload_id and run.purpose == "trend"]
    if any(run.origin != "rerun" and run.queued_at > original.queued_at for run in points):
        return "superseded"
    point = points[-1] if points else original
    is_disturbed = point.disturbed and not point.exclusion and point.origin in UNATTENDED
    if not is_disturbed and not is_doubted:
        return "settled"
    # Re-runs that failed, or found the checkout on a branch, count like the others.
    reruns = [run for run in recent if run.origin == "rerun" and run.purpose != "experiment"]
    since = [run for run in reruns if run.queued_at > original.queued_at]
    if any(run.status in PENDING for run in own):
        return Waiting("Waiting for another run of the benchmark")
    if len(since) >= config.reruns_per_day:
        return "undecided"
    if schedule and schedule.next_after(moment) < moment + config.gap / 2:
        return Waiting("Waiting for the benchmark's next scheduled run")
    if sum(run.queued_at > moment - DAY for run in reruns) >= config.reruns_per_day:
        return Waiting("Waiting, since the benchmark has had its re-runs for the day")
    if moment < (due := max(run.finished_at or run.queued_at for run in (point, *since)) + config.gap):
        return Waiting(f"Waiting until {when(due)}, so that the next run is independent of the last")
    return Rerun(point, "trend" if is_disturbed else "confirmation")


def plan_confirmation(
    request: ConfirmRequest, context: Context, origin: Origin, moment: datetime | None = None
) -> Experiment:
    run_id, moment = request.run_id, moment or now()
    run = existing(context.run(run_id), "run", run_id)
    if not run.workload_id or run.purpose != "trend" or run.branch != MAIN_BRANCH or run.import_id:
        raise InputError(f"{run_id!r} is no run of this service that is on a trend of main. Name one that is.")
    if origin != "rerun":
        context.require_allowed(RunRequest.repeating(run), origin)
    if running := [each.experiment_id for each in context.experiments_about(run_id) if each.status == "running"]:
        raise InputError(f"the experiment {running[0]} is confirming that run already.")
    recent = _runs_like(run, context, moment)
    step = next_rerun(run, recent, run.workload_id in context.doubted_workloads(), None, context.config(), moment)
    if isinstance(step, str):
        raise InputError(f"there is nothing to confirm about {run_id}: {_NOTHING_TO_DO[step]}.")
    suspected = [each.alert_id for each in context.alerts(run.workload_id) if each.state == "suspected"]
    plan = {"run_id": run_id}
    return Experiment(new_id(moment), request.kind, run.benchmark, origin, moment, plan, alert_ids=suspected)


def due_for_confirmation(context: Context, moment: datetime) -> Iterator[Run]:
    """The runs to measure again now. Only those of the config's benchmarks: nobody expects an ad-hoc run to return."""
    config, by_line = context.config(), defaultdict(list)
    for run in context.recent_runs(moment - _patience(config), moment):
        by_line[run.line].append(run)
    doubted, benchmarks, paused = context.doubted_workloads(), config.benchmarks, context.paused_benchmarks()
    for (name, _), recent in by_line.items():
        if name not in benchmarks or name in paused:
            continue
        points = (run for run in recent if run.workload_id and run.purpose == "trend" and run.branch == MAIN_BRANCH)
        for workload_id, run in {run.workload_id: run for run in points if run.origin != "rerun"}.items():
            step = next_rerun(run, recent, workload_id in doubted, benchmarks[name].schedule, config, moment)
            if isinstance(step, Rerun):
                yield run


class Confirm:
    def __init__(self, experiment: Experiment, context: Context) -> None:
        self._experiment, self._context = experiment, context
        if not (original := context.run(experiment.plan["run_id"])):
            raise InputError("the run to confirm has been removed.")
        self._original, self._workload_id, self._run_ids = original, str(original.workload_id), list[str]()

    def tell(self, measured: Measured) -> None:
        """What the run shows is for detection to say."""
        self._run_ids.append(measured.run.run_id)

    def ask(self, moment: datetime) -> Measure | Waiting | Finished:
        context, original, config = self._context, self._original, self._context.config()
        benchmark = config.benchmarks.get(original.benchmark)
        if moment > self.deadline():
            return self._finished("undecided")
        if not benchmark and self._experiment.origin == "rerun":
            return self.give_up("failed", "Its benchmark has left the config.")
        if not context.is_judged(self._workload_id):
            return Waiting("Waiting for the last run to be judged")
        recent = _runs_like(original, context, moment)
        is_doubted = self._workload_id in context.doubted_workloads()
        schedule = benchmark.schedule if benchmark else None
        match next_rerun(original, recent, is_doubted, schedule, config, moment):
            case Rerun() if original.benchmark in context.paused_benchmarks():
                return Waiting("Waiting for the benchmark's schedule to be resumed")
            case Rerun(point, purpose):
                request = RunRequest.repeating(point := context.run(point.run_id) or point)  # with its facts
                if BUILD in point.facts and UNCOMMITTED not in point.facts and context.takes_revisions(request):
                    request = replace(request, commit=point.commit)  # the checkout may have moved on
                prepare = _may_have_been_replaced(point, config)
                return Measure(
                    request, f"Measuring again, run {len(self._run_ids) + 1}", purpose, point.run_id, prepare
                )
            case Waiting() as waiting:
                return waiting
            case ending:
                return self._finished(ending)

    def deadline(self) -> datetime:
        return self._experiment.queued_at + _patience(self._context.config())

    def give_up(self, status: Status, reason: str) -> Finished:
        return Finished("undecided", self._finding(self._alerts()), status, reason)

    def _finished(self, ending: Ending) -> Finished:
        alerts = self._alerts()
        states = {alert.state for alert in alerts}
        if states & {"confirmed", "acknowledged", "accepted"}:
            verdict = "confirmed"
        elif ending == "settled" and alerts:
            verdict = "undecided" if "suspected" in states else "not confirmed"
        else:
            verdict = ending
        return Finished(verdict, self._finding(alerts))

    def _alerts(self) -> list[Alert]:
        """The changes for the worse that were suspected at the start, or that began with one of its runs."""
        suspected, own = self._experiment.alert_ids, {self._original.run_id, *self._run_ids}
        worse = (each for each in self._context.alerts(self._workload_id) if each.kind in ("regression", "drift"))
        return [each for each in worse if each.alert_id in suspected or each.run_id in own]

    def _finding(self, alerts: Sequence[Alert]) -> dict[str, object]:
        listed = [{"alert_id": each.alert_id, "state": each.state, "message": each.message} for each in alerts]
        return {"run_id": self._original.run_id, "runs": len(self._run_ids), "alerts": listed}


def _runs_like(run: Run, context: Context, moment: datetime) -> list[Run]:
    """Those of its benchmark and hardware, from the last day or since the run."""
    return [each for each in context.recent_runs(min(run.queued_at, moment - DAY), moment) if each.line == run.line]


def _patience(config: Config) -> timedelta:
    """How long after a run it is still worth measuring again."""
    return max(2 * DAY, config.gap * (config.reruns_per_day + 1))


def _may_have_been_replaced(run: Run, config: Config) -> bool:
    """A re-run is to measure the same software, so it is prepared only if another environment may have replaced it."""
    own = config.environments.get(run.settings.get("environment", ""), Environment())
    others, in_process = config.environments.values(), not on_server(run.settings)
    return any(each.prepare and own.shares_place_with(each, in_process=in_process) for each in others)
