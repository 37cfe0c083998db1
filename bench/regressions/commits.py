"""Gives an alert the commits that came with it, and upholds one that measuring those commits has reproduced."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, replace

from bench.config.load import Config
from bench.regressions import causes
from bench.runner import revisions
from bench.spec.errors import InputError, RunError
from storage.records import Alert, Commit, Run

MAX_LISTED = 100


def with_commits(alert: Alert, run: Run, others: Iterable[Alert], config: Config) -> Alert:
    """They are read from the checkout on the service's machine, unless one of the `others` has them already.

    Without a checkout, the alert has only the two ends.
    """
    environment = config.environments.get(run.settings.get("environment", ""))
    if not alert.commit_range or not environment or not environment.checkout:
        return alert
    if known := next((each for each in others if each.commits and each.commit_range == alert.commit_range), None):
        return replace(alert, commits=known.commits, commit_count=known.commit_count)
    try:
        good, bad = (revisions.checked(environment, each, is_trusted=True) for each in alert.commit_range)
        commits = revisions.between(environment, good, bad)[:0:-1]
    except (InputError, RunError):  # as after a forced push
        return alert
    return replace(alert, commits=[*map(asdict, commits[:MAX_LISTED])], commit_count=len(commits))


def may_include(alert: Alert, hashes: Collection[str]) -> bool:
    """False only if all of the alert's commits are listed, and none of them is among these."""
    listed, total = causes.commits_of([alert])
    return not listed or total > len(listed) or any(each.hash in hashes for each in listed)


def with_findings(new: Alert, old: Alert) -> Alert:
    """What experiments found out about `old` holds, unless later runs have placed the change at other commits."""
    blamed = [Commit.from_json(old.culprit)] if isinstance(old.culprit, dict) else causes.commits_of([old])[0]
    is_still_blamed = old.reproduced is not False and (not blamed or may_include(new, [each.hash for each in blamed]))
    if new.commit_range != old.commit_range and not is_still_blamed:
        return new
    return replace(new, **{name: getattr(old, name) for name in ("reproduced", "culprit", "cause", "is_cause_news")})


def upheld(alert: Alert, latest: Run | None) -> Alert:
    """Pairs of runs are better evidence than a trend's few points. So it stands for as long as its commit does."""
    if not alert.reproduced or not alert.commit_range or alert.state not in ("suspected", "dismissed") or not latest:
        return alert
    if alert.state == "dismissed" and latest.commit == alert.commit_range[0]:  # the later runs have been excluded
        return alert
    if alert.state == "suspected" or (latest.commit == alert.commit_range[1] and not alert.ended_at):
        return replace(alert, state="acknowledged" if alert.decided_run_id else "confirmed")
    return replace(alert, state="recovered", ended_at=alert.ended_at or latest.started_at, value_now=None)
