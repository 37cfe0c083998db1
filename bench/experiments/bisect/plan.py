"""Plans a bisection: lists its revisions, and checks all that can be checked before anything is built."""

import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bench.experiments.bisect.request import BisectRequest
from bench.experiments.bisect.strategy import Plan
from bench.experiments.context import Context
from bench.experiments.declarations import fingerprint
from bench.runner import revisions
from bench.runner.checkout import is_in_own_branches
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand, is_trusted, new_run, resolve, resources_of, with_settings
from bench.spec.display import point_label
from bench.spec.environments import Environment
from bench.spec.errors import InputError, RunError, at, unknown
from bench.spec.needs import EACH
from bench.spec.registry import load_suite, suite_names
from storage.records import Alert, Commit, Experiment, Incident, Origin, Run, new_id, now

FEWEST_RUNS, MOST_RUNS = 4, 10_000
MOST_REVISIONS = 5_000


@dataclass(frozen=True)
class _Subject:
    """What is to be measured, and what is known of it already."""

    request: RunRequest
    plan: Plan  # without its revisions
    ends: tuple[str | None, str | None] = None, None
    alerts: tuple[Alert, ...] = ()


def plan_bisection(request: BisectRequest, context: Context, origin: Origin) -> Experiment:
    config = context.config()
    if not FEWEST_RUNS <= request.max_runs <= MOST_RUNS:
        raise InputError(f"--max-runs must be from {FEWEST_RUNS} to {MOST_RUNS:,}; got {request.max_runs}.")
    if request.revisions and (request.good or request.bad):
        raise InputError("give either --good and --bad, or --revisions.")
    if request.target in (*config.benchmarks, *suite_names()) or config.cells(request.target):
        subject = _Subject(expand(request.target, config), Plan([], request.max_runs, request.metric))
    else:
        subject = _of_alert(request, context)
    folder = Path(request.folder) if request.folder and origin == "cli" else None
    template = with_settings(subject.request, folder, request.settings)
    needs = {key: value for key, value in (template.needs | request.needs).items() if value != EACH}
    (resources := resources_of(template, config)).require_revisions()
    try:
        commits = _revisions(request, subject, resources.environment, is_trusted(origin))
    except RunError as error:
        raise InputError(f"the commits cannot be listed on this machine. {error}") from None
    template = replace(template, commit=commits[-1].hash, branch=None, labels={}, worker=request.worker, needs=needs)
    spec = resolve(template, config, origin)
    known = {metric.name: metric for metric in load_suite(spec.suite, template.settings).metrics}
    if request.metric in known and not known[request.metric].better:
        raise InputError(f"{request.metric} is better neither higher nor lower, so no commit is bad for it.")
    plan = replace(subject.plan, revisions=context.masker.finding([asdict(each) for each in commits]))
    variant = asdict(RunRequest.repeating(new_run(spec)))
    name, alert_ids = context.masker.name(spec.benchmark), [each.alert_id for each in subject.alerts]
    experiment = Experiment(new_id(now()), request.kind, name, origin, now(), asdict(plan), [variant])
    return replace(experiment, config_fingerprint=fingerprint([spec.resources], context.masker), alert_ids=alert_ids)


def alert_to_bisect(incident: Incident) -> Alert | None:
    """Of its alerts between two commits: one that few runs can show if there is one, else the most pressing."""
    between = [each for each in incident.alerts if each.commit_range]
    order = True, None, False
    return min(between, key=lambda each: (each.kind != "check", order.index(each.reproduced)), default=None)


def require_known_ends(alert: Alert, run: Run, context: Context) -> None:
    """An imported file may have put any commit into an alert, and building one executes it."""
    environment = resources_of(context.unmasked(RunRequest.repeating(run)), context.config()).environment
    for end in alert.commit_range or ():
        if context.has_measured(run, end):
            continue
        if not environment.checkout or not is_in_own_branches(
            environment, revisions.checked(environment, end, is_trusted=True)
        ):
            raise InputError(
                f"{Commit(end).short} has not been run here, and is in none of the checkout's own branches. To build "
                "it anyway, name both ends on the command line."
            )


def point_of(alert: Alert, context: Context) -> str | None:
    """Its parameters in words. A check has no series, so whichever point fails stands for it."""
    series = context.series(str(alert.series_id)) if alert.kind != "check" else None
    return point_label(series.params) if series else None


def _of_alert(request: BisectRequest, context: Context) -> _Subject:
    if not (incident := context.incident(request.target)):
        known = [*context.config().benchmarks, *suite_names()]
        raise unknown("alert, incident or benchmark", request.target, known)
    of_metric = [each for each in incident.alerts if each.metric == request.metric]
    by_id = [each for each in incident.alerts if each.alert_id == request.target != incident.incident_id]
    named = [each for each in by_id if each in of_metric] or of_metric or by_id
    alert = named[0] if named else alert_to_bisect(incident) or incident.alerts[0]
    run: Run | None = context.run(alert.run_id) if alert.run_id else None
    if not run or run.import_id:
        raise InputError("that alert is about no run of this data directory. Name a benchmark, with --good and --bad.")
    if not request.revisions and not (request.good and request.bad):
        if not alert.commit_range:
            raise InputError("the commit did not change across that alert. To search anyway, give --good and --bad.")
        require_known_ends(alert, run, context)
    if running := [
        e for e in context.experiments_on(incident.alerts) if (e.kind, e.status) == (request.kind, "running")
    ]:
        raise InputError(f"the experiment {running[0].experiment_id} is bisecting that alert already.")
    plan = Plan([], request.max_runs, request.metric, differences=alert.differences)
    if request.metric in (None, alert.metric):
        before, after = alert.value_before or 0, alert.value_after or 0
        claimed = abs(math.log(after / before)) if min(before, after) > 0 else None
        is_check = alert.kind == "check"
        plan = replace(plan, metric=alert.metric, at=point_of(alert, context), is_check=is_check, claimed=claimed)
    plan = replace(plan, follows=None if request.worker or request.needs else run.run_id)
    template = context.unmasked(RunRequest.repeating(run))
    # With other settings or another metric it measures something else, so what it finds is not the alert's cause.
    alerts = () if request.settings or (request.metric and not of_metric) else tuple(incident.alerts)
    return _Subject(template, plan, alert.commit_range or (None, None), alerts)


def _revisions(request: BisectRequest, subject: _Subject, environment: Environment, is_trusted: bool) -> list[Commit]:
    def checked(option: str, revision: str) -> str:
        with at(option):
            return revisions.checked(environment, revision.strip(), is_trusted=is_trusted)

    good, bad = request.good or subject.ends[0], request.bad or subject.ends[1]
    if request.revisions:
        _require_few(len(request.revisions))
        names = [checked("--revisions", each) for each in request.revisions]
        if len(names) < 2 or len(set(names)) < len(names):
            raise InputError("--revisions takes two or more, each once, from the good one to the bad one.")
        if environment.checkout:
            revisions.require_order(environment, names[0], names[-1])
        return [revisions.described(environment, each) for each in names]
    if not good or not bad:
        raise InputError("say where to search, as in --good v1.2 --bad main, or --revisions 1.0,1.1,1.2.")
    if not environment.checkout:
        raise InputError("without a checkout, the revisions between two are not known. List them with --revisions.")
    commits = revisions.between(environment, checked("--good", good), checked("--bad", bad))
    _require_few(len(commits))
    return commits


def _require_few(count: int) -> None:
    if count > MOST_REVISIONS:
        raise InputError(f"that is {count:,} revisions, and a bisection takes {MOST_REVISIONS:,}. Narrow the range.")
