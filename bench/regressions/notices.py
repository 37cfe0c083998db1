"""Tells people of confirmed incidents and failed scheduled runs: once, and until it has arrived."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from urllib.parse import quote

from bench.config.targets import Target
from bench.history import clock
from bench.history.imports import NEWS_FOR
from bench.regressions import causes
from bench.spec.display import count, when
from bench.spec.errors import RunError
from bench.spec.prompt_text import differences_without_prompts, without_server_words
from bench.spec.series import digest
from storage.database import Database
from storage.queries import alerts, deliveries, incidents, runs
from storage.records import SCHEDULED, Alert, Delivery, Incident, Run

log = logging.getLogger("inferwatch")

FIRST_RETRY = timedelta(seconds=30)  # doubled after each try
LONGEST_RETRY = timedelta(hours=1)
MAX_ATTEMPTS = 30  # about a day
QUIET_AFTER_FAILURE = timedelta(hours=20)  # a benchmark that keeps failing is told of once a day
MAX_LINES = 8
MAX_ERROR = 1000
_TITLES = {"regression": "regression", "drift": "slow drift", "check": "failed check", "stale": "no results"}


@dataclass(frozen=True)
class Notice:
    notice_id: str
    title: str
    body: str
    page: str
    diff_url: str | None = None


def queue_news(db: Database, targets: Sequence[Target], moment: datetime) -> None:
    """Without targets the alerts stay untold, so that the first target hears of those that are still open."""
    if not targets or not any(_news(db, moment)):
        return
    with db.transaction():
        for notice, told in list(_news(db, moment)):
            alerts.save(db, told)
            if notice:
                deliveries.save(db, [_addressed(notice, target, moment) for target in targets])


def deliver(db: Database, targets: Sequence[Target], dashboard_url: str, moment: datetime) -> None:
    """A delivery is marked after it is sent. So a kill in between may send it twice, but cannot lose it."""
    by_id, down = {target.id: target for target in targets}, set[str]()
    for delivery in deliveries.due(db, moment, moment + LONGEST_RETRY + clock.TOLERANCE):
        if not (target := by_id.get(delivery.target_id)):
            deliveries.save(db, [replace(delivery, next_try_at=None, error="The config no longer has this target.")])
        elif target.id not in down:  # each try of a target that hangs would hold up the others
            tried = replace(delivery, attempts=delivery.attempts + 1, next_try_at=None)
            try:
                diff = f"The diff: {delivery.diff_url}\n" if delivery.diff_url else ""
                target.send(delivery.title, delivery.body, f"{diff}{dashboard_url}/{delivery.page}")
            except RunError as error:
                wait = min(FIRST_RETRY * 2**delivery.attempts, LONGEST_RETRY)
                next_try_at = moment + wait if tried.attempts < MAX_ATTEMPTS else None
                deliveries.save(db, [replace(tried, next_try_at=next_try_at, error=str(error))])
                down.add(target.id)
                log.warning("A notice did not reach %s: %s", target.label, error)
            else:
                deliveries.save(db, [replace(tried, delivered_at=moment, error=None)])


def undelivered(db: Database, moment: datetime) -> list[Delivery]:
    """The last week's that have failed so far."""
    return [each for each in deliveries.created_since(db, moment - timedelta(days=7)) if each.error]


def send_again(db: Database, targets: Sequence[Target], moment: datetime) -> None:
    """Retries the failed notices now, with each current target that has not had them."""
    with db.transaction():
        for failed in undelivered(db, moment):
            had = {each.target_id for each in deliveries.of_notice(db, failed.notice_id) if not each.error}
            deliveries.delete(db, failed)
            notice = Notice(failed.notice_id, failed.title, failed.body, failed.page, failed.diff_url)
            deliveries.save(db, [_addressed(notice, target, moment) for target in targets if target.id not in had])


def _addressed(notice: Notice, target: Target, moment: datetime) -> Delivery:
    content = notice.title, notice.body, notice.page
    return Delivery(notice.notice_id, target.id, target.label, *content, moment, moment, diff_url=notice.diff_url)


def _news(db: Database, moment: datetime) -> Iterator[tuple[Notice | None, list[Alert]]]:
    """Each notice with the alerts that it tells of. None for alerts that an earlier notice has covered."""
    for incident in incidents.still_open(db):
        new = [alert for alert in incident.alerts if alert.state == "confirmed" and not alert.notice_id]
        explained = [alert for alert in incident.alerts if alert.is_cause_news]
        # A notice of something that has since passed does not tell of what still stands.
        earlier = next((each.notice_id for each in incident.alerts if each.notice_id and not each.ended_at), None)
        # One that was acknowledged before it was sent gets no other notice than that of its commit.
        tells_cause = explained and (earlier or (incident.culprit and incident.state == "acknowledged"))
        if not new and not tells_cause:
            continue
        if new and not earlier:
            notice: Notice | None = _of_incident(incident, new, moment)
        else:
            notice = _of_cause(incident, moment) if explained else None
        notice_id = earlier or (notice.notice_id if notice else None)
        told = {alert.alert_id: alert for alert in explained}
        told |= {alert.alert_id: replace(alert, notice_id=notice_id) for alert in new}
        yield notice, [replace(alert, is_cause_news=False) for alert in told.values()]
    sent = {each.notice_id for each in deliveries.created_since(db, moment - NEWS_FOR)}
    told_at: dict[tuple[str, str], datetime] = {}
    for run in runs.active_since(db, moment - NEWS_FOR):
        if run.origin not in SCHEDULED or run.retried_as or clock.is_ahead(run.finished_at, moment):
            continue
        if run.status == "succeeded":
            told_at.pop(run.line, None)
        elif run.status in ("failed", "lost"):
            failed_at = run.finished_at or run.queued_at
            is_repeat = run.line in told_at and failed_at < told_at[run.line] + QUIET_AFTER_FAILURE
            is_latest_news = failed_at > moment - NEWS_FOR + QUIET_AFTER_FAILURE
            if run.run_id in sent or (not is_repeat and is_latest_news):
                told_at[run.line] = failed_at
                if run.run_id not in sent:
                    yield _of_failure(run), []


def _of_incident(incident: Incident, confirmed: Sequence[Alert], moment: datetime) -> Notice:
    lines = [alert.message for alert in confirmed[:MAX_LINES]]
    if len(confirmed) > MAX_LINES:
        lines.append(f"And {len(confirmed) - MAX_LINES} more.")
    lines += (f"Reopened: {each.note}" for each in incident.decisions[-1:] if each.origin == "detection")
    if incident.run_id:
        differing = causes.of_alerts(confirmed)
        facts = causes.in_words(differing and differences_without_prompts(differing))
        lines += ["", f"Since run {incident.run_id}, {when(incident.started_at)}.", *facts]
        lines += _cause_lines(incident) + ([] if incident.culprit else _commit_lines(confirmed))
    kinds = ", ".join(dict.fromkeys(_TITLES[alert.kind] for alert in confirmed))
    notice_id, page = digest([incident.incident_id, moment.isoformat()]), f"alerts?alert={confirmed[0].alert_id}"
    return Notice(
        notice_id, f"Inferwatch: {kinds} in {incident.benchmark}", "\n".join(lines), page, _diff_url(incident)
    )


def _of_cause(incident: Incident, moment: datetime) -> Notice:
    """For an incident that people know of already. It is about the alert that was measured."""
    lead, culprit = min(incident.alerts, key=lambda each: (not each.reproduced, each.kind != "check")), incident.culprit
    what = f"{culprit.short} caused" if culprit else "more on"
    title = f"Inferwatch: {what} the {_TITLES[lead.kind]} in {incident.benchmark}"
    body = "\n".join([lead.message, *_cause_lines(incident)])
    notice_id = digest([incident.incident_id, moment.isoformat()])
    return Notice(notice_id, title, body, f"alerts?alert={lead.alert_id}", _diff_url(incident))


def _diff_url(incident: Incident) -> str | None:
    return quote(incident.culprit.url, safe=":/?=&%#") if incident.culprit and incident.culprit.url else None


def _cause_lines(incident: Incident) -> list[str]:
    lines = ["", incident.cause] if incident.cause else []
    return [*lines, f"commit: {incident.culprit.hash}"] if incident.culprit else lines


def _commit_lines(alerts: Sequence[Alert]) -> list[str]:
    commits, total = causes.commits_of(alerts)
    lines = [each.in_words() for each in commits[:MAX_LINES]]
    more = [f"And {total - MAX_LINES:,} more."] if total > MAX_LINES else []
    return ["", f"{count(total, 'commit')} came with it:", *lines, *more] if commits else []


def _of_failure(run: Run) -> Notice:
    body = f"Run {run.run_id}, {when(run.finished_at)}: {without_server_words(str(run.error))[:MAX_ERROR]}"
    return Notice(run.run_id, f"Inferwatch: a scheduled run of {run.benchmark} failed", body, f"runs?run={run.run_id}")
