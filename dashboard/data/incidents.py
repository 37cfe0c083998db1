"""What the pages read about incidents, and their states and histories as text."""

from datetime import datetime, tzinfo

from markupsafe import Markup

from bench.history import pins
from bench.regressions import notices
from bench.regressions.triage import DONE
from dashboard.formatting import markup, words
from storage.database import Database
from storage.queries import experiments, history, incidents, runs
from storage.records import OPEN, Alert, AlertState, Decision, Delivery, Experiment, Incident, now

_COLOURS: dict[AlertState, markup.Colour] = {
    "confirmed": "red",
    "suspected": "orange",
    "acknowledged": "blue",
    "accepted": "gray",
    "noise": "gray",
    "recovered": "green",
    "dismissed": "gray",
}
_ORIGINS = {
    "dashboard": "on the dashboard",
    "api": "through the API",
    "cli": "from Python",
    "detection": "by Inferwatch",
}


def find(db: Database, incident_or_alert_id: str) -> Incident | None:
    return incidents.find(db, incident_or_alert_id)


def experiments_on(db: Database, incident: Incident) -> list[Experiment]:
    return experiments.about_alerts(db, [alert.alert_id for alert in incident.alerts])


def begun_by(db: Database, run_id: str) -> list[Incident]:
    return incidents.begun_by(db, run_id)


def improvements(db: Database, since: datetime) -> list[Incident]:
    return incidents.improvements(db, since)


def closed_and_dismissed(db: Database, limit: int) -> tuple[list[Incident], list[Incident]]:
    return incidents.closed(db, limit), incidents.closed(db, limit, dismissed=True)


def of_one(alert: Alert) -> Incident:
    """The alert by itself, for a page about its series."""
    return incidents.of([alert])


def undelivered_notices(db: Database) -> list[Delivery]:
    return notices.undelivered(db, now())


def workload_of(db: Database, alert: Alert) -> str | None:
    series = history.find_series(db, str(alert.series_id))
    return series.workload_id if series else None


def changed_outputs(db: Database, improvement: Alert) -> Alert | None:
    """The alert, if any, which says that the outputs changed together with this improvement."""
    run = runs.find(db, str(improvement.run_id))
    return pins.changed_outputs(db, run) if run else None


def state_tag(db: Database, alert: Alert) -> Markup:
    if alert.kind == "improvement":
        return (
            markup.tag("outputs changed too", "orange")
            if changed_outputs(db, alert)
            else markup.tag("improvement", "green")
        )
    if alert.kind == "stale" and alert.state == "confirmed":
        return markup.tag("overdue", "orange")
    if alert.kind == "check" and alert.state == "confirmed":
        return markup.tag("failed check", "red")
    kind = {"check": "failed check", "stale": "overdue"}.get(alert.kind, alert.kind)
    return markup.tag(
        f"{alert.state} {kind}" if alert.state in OPEN else f"{kind}, {alert.state}", _COLOURS[alert.state]
    )


def period(incident: Incident, zone: tzinfo) -> str:
    began = words.when(incident.started_at, zone)
    return (
        f"from {began} until it recovered on {words.when(incident.ended_at, zone)}"
        if incident.ended_at
        else f"since {began}"
    )


def history_table(incident: Incident, zone: tzinfo) -> Markup:
    """Its decisions and notes, oldest first."""
    rows = [
        (
            markup.tag("note" if each.action == "note" else DONE[each.action]),
            markup.over(each.note or "", _made(each, zone)),
        )
        for each in incident.decisions
    ]
    return markup.table((), rows, even=True, first="11rem") if rows else Markup()


def _made(decision: Decision, zone: tzinfo) -> str:
    return ", ".join(filter(None, (words.when(decision.decided_at, zone), _ORIGINS.get(decision.origin or ""))))
