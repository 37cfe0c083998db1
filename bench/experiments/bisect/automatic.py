"""What the service does by itself about a change between two commits that it can build.

It first compares the two commits in pairs, which confirms a suspected change at once, and then bisects them.
"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from datetime import datetime, timedelta

from bench.experiments.bisect.plan import alert_to_bisect, plan_bisection, require_known_ends
from bench.experiments.bisect.request import BisectRequest
from bench.experiments.bisect.strategy import Bisect
from bench.experiments.compare import paired
from bench.experiments.compare.request import CompareRequest
from bench.experiments.context import Context
from bench.experiments.declarations import fingerprint
from bench.experiments.strategy import Finished, Measure
from bench.runner.locks import Waiting
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import new_run, resolve
from bench.spec.errors import InputError, RunError
from bench.spec.quantities import DEFAULT_MARGIN, parse_percent
from bench.spec.registry import find_metric
from storage.records import OPEN, Alert, Commit, Experiment, Incident, Run, new_id

MOST_PAIRS = 10
PATIENCE = timedelta(days=7)  # after which an alert is too old to start on, and a bisection is given up


def next_experiment(context: Context, moment: datetime) -> Experiment | None:
    """One that cannot be planned comes back as failed, so that its alert's page says why and it is not tried again."""
    if not (due := list(_due(context, moment))) or not context.has_time_to_bisect(moment):
        return None
    kind, incident, alert, run = min(due, key=lambda each: (each[0] != CompareRequest.kind, each[1].started_at))
    try:
        if kind == CompareRequest.kind:
            return _comparison(incident, alert, run, context, moment)
        return plan_bisection(BisectRequest(incident.incident_id), context, "rerun")
    except (InputError, RunError) as error:
        alert_ids = [each.alert_id for each in incident.alerts]
        experiment = Experiment(new_id(moment), kind, run.benchmark, "rerun", moment, {}, alert_ids=alert_ids)
        return Finished(None, None, "failed", str(error)).applied_to(experiment)


def _due(context: Context, moment: datetime) -> Iterator[tuple[str, Incident, Alert, Run]]:
    """The kind of experiment that each incident is ready for. Bisections take turns, so that each gets to its end."""
    config = context.config()
    if not config.bisect.hours_per_day or not any(each.build for each in config.environments.values()):
        return
    is_bisecting = any((e.kind, e.origin) == (BisectRequest.kind, "rerun") for e in context.running_experiments())
    watched = config.benchmarks.keys() - context.paused_benchmarks()
    for incident in context.open_incidents():
        alert = alert_to_bisect(incident)
        if not alert or alert.kind == "drift" or alert.benchmark not in watched or moment > alert.started_at + PATIENCE:
            continue
        earlier = [each for each in context.experiments_on(incident.alerts) if each.variants or each.status == "failed"]
        earlier = [each for each in earlier if incident.cause or not _is_of_other_commits(each, alert)]
        kinds, run = {each.kind for each in earlier}, context.run(str(alert.run_id))
        if BisectRequest.kind in kinds or any(each.status in ("running", "cancelled") for each in earlier):
            continue
        if not run or run.import_id or not context.takes_revisions(RunRequest.repeating(run)):
            continue
        if incident.state == "suspected" and alert.kind != "check":
            if CompareRequest.kind not in kinds and config.reruns_per_day:
                yield CompareRequest.kind, incident, alert, run
        elif alert.reproduced is not False and not is_bisecting:
            yield BisectRequest.kind, incident, alert, run


def _is_of_other_commits(experiment: Experiment, alert: Alert) -> bool:
    """As when later runs have placed the alert at another commit. Experiments name commits by their full hashes."""
    assert alert.commit_range
    bad = alert.commit_range[1]
    if experiment.status != "succeeded" or Commit(bad).short == bad:
        return False
    listed = (each["hash"] for each in experiment.plan.get("revisions", ()))
    return bad not in (*listed, *(each.get("commit") for each in experiment.variants))


def _comparison(incident: Incident, lead: Alert, run: Run, context: Context, moment: datetime) -> Experiment:
    """A metric's margin is half of its change, so that `no worse` rules the commits out as its cause."""
    assert lead.commit_range
    require_known_ends(lead, run, context)
    alerts = [each for each in incident.alerts if each.commit_range and each.kind == "regression"]
    margins: dict[str, float | None] = {}
    for alert in sorted(alerts, key=lambda each: -abs(each.change_pct or 0)):
        before, change = alert.value_before or 1, abs((alert.value_after or 0) - (alert.value_before or 0))
        is_share = find_metric(run, str(alert.metric)).is_share
        margins[str(alert.metric)] = min(0.5, change / 2 / (1 if is_share else abs(before)))
    request = context.unmasked(RunRequest.repeating(run))
    specs = [
        resolve(replace(request, commit=commit, branch=None, labels={"arm": arm}), context.config(), "rerun")
        for arm, commit in zip(paired.ARMS, lead.commit_range, strict=True)
    ]
    good, bad = (f"commit={Commit(each).short}" for each in lead.commit_range)
    margin = parse_percent("margin", DEFAULT_MARGIN)
    plan = paired.Plan(
        good,
        bad,
        margin,
        MOST_PAIRS,
        PATIENCE.total_seconds(),
        True,
        metrics=margins,
        follows=run.run_id,
        needs_quiet=False,
    )
    return Experiment(
        new_id(moment),
        CompareRequest.kind,
        run.benchmark,
        "rerun",
        moment,
        asdict(plan),
        [asdict(RunRequest.repeating(new_run(spec))) for spec in specs],
        fingerprint([spec.resources for spec in specs], context.masker),
        alert_ids=[each.alert_id for each in alerts],
    )


class BudgetedCompare(paired.Compare):
    """A comparison that the service has started. It does not wait for the next day: the usual re-runs are quicker."""

    def __init__(self, experiment: Experiment, context: Context) -> None:
        super().__init__(experiment)
        self._context = context

    def ask(self, moment: datetime) -> Measure | Finished:
        if isinstance(step := super().ask(moment), Measure) and not self._context.has_time_to_bisect(moment):
            return self.give_up("failed", "The day's hours for bisecting are used up. Raise bisect.hours_per_day.")
        return step


class BudgetedBisect(Bisect):
    """A bisection that the service has started. It keeps to the day's budget, and ends with its alert."""

    def __init__(self, experiment: Experiment, context: Context) -> None:
        super().__init__(experiment)
        self._context = context

    def ask(self, moment: datetime) -> Measure | Waiting | Finished:
        if not isinstance(step := super().ask(moment), Measure):
            return step
        incident = self._context.incident(self._experiment.alert_ids[0])
        if not incident or incident.state not in OPEN:
            return self.give_up("cancelled", "Its alert has been closed.")
        if moment > self.deadline():
            return self.give_up("failed", f"It had not ended after {PATIENCE.days} days. Raise bisect.hours_per_day.")
        if self._experiment.benchmark in self._context.paused_benchmarks():
            return Waiting("Waiting for the benchmark's schedule to be resumed")
        if not self._context.has_time_to_bisect(moment):
            return Waiting("Waiting, since the day's hours for bisecting are used up")
        return step

    def deadline(self) -> datetime:
        return self._experiment.queued_at + PATIENCE
