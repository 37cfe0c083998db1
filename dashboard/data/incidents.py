"""What the pages read about incidents, and their states and histories as text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo

from markupsafe import Markup

from bench.history import pins
from bench.regressions import notices
from bench.regressions.triage import DONE
from bench.spec.display import SHARE
from dashboard.data.runs import with_server_kinds
from dashboard.formatting import markup, messages, words
from storage.database import Database
from storage.queries import browsing, experiments, incidents
from storage.records import OPEN, Alert, AlertState, Decision, Delivery, Experiment, Incident, Run, Series, now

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


@dataclass(frozen=True)
class Described:
    """An incident, with what it takes to say where it happened. The run and the series are its first alert's."""

    incident: Incident
    run: Run | None
    series: Series | None
    changed_outputs: Alert | None  # for an improvement: the alert which says that the outputs changed with it

    @property
    def lead(self) -> Alert:
        return self.incident.alerts[0]

    @property
    def size(self) -> float:
        """In percent, or in points for a share. A failed check and a rise from 0 outrank any percentage."""
        before, after = self.lead.value_before, self.lead.value_after
        if self.lead.kind == "check" or before is None or after is None:
            return 0.0 if self.lead.kind == "stale" else math.inf
        if self.series and self.series.unit == SHARE:
            return 100 * abs(after - before)
        return math.inf if self.lead.change_pct is None else abs(self.lead.change_pct)

    def message(self, alert: Alert) -> str:
        """That of one of its alerts, in the pages' words."""
        return messages.of_run(alert.message, self.run) if self.run else alert.message

    def is_new(self, since: datetime) -> bool:
        """Whether it began, was raised or was confirmed since then."""
        return any(max(each.started_at, each.raised_at or each.started_at) >= since for each in self.incident.alerts)


def describe(db: Database, listed: Sequence[Incident]) -> list[Described]:
    """It takes the same few queries for any number of incidents."""
    leads = [each.alerts[0] for each in listed]
    first_runs = with_server_kinds(db, browsing.runs_by_id(db, {each.run_id for each in leads if each.run_id}))
    runs = {run.run_id: run for run in first_runs}
    series = {each.series_id: each for each in browsing.series_by_id(db, {a.series_id for a in leads if a.series_id})}
    gains = {each.alert_id: runs[each.run_id] for each in leads if each.kind == "improvement" and each.run_id in runs}
    changed = pins.changed_outputs(db, list(gains.values()))
    return [
        Described(
            incident,
            runs.get(str(lead.run_id)),
            series.get(str(lead.series_id)),
            changed.get(str(lead.run_id)) if lead.alert_id in gains else None,
        )
        for incident, lead in zip(listed, leads, strict=True)
    ]


def still_open(db: Database, since: datetime) -> list[Described]:
    """Those that are new since then come first, and then the largest."""
    return sorted(describe(db, incidents.still_open(db)), key=lambda each: (not each.is_new(since), -each.size))


def find(db: Database, incident_or_alert_id: str) -> Incident | None:
    return incidents.find(db, incident_or_alert_id)


def experiments_on(db: Database, incident: Incident) -> list[Experiment]:
    return experiments.about_alerts(db, [alert.alert_id for alert in incident.alerts])


def begun_by(db: Database, run_id: str) -> list[Incident]:
    return incidents.begun_by(db, run_id)


def improvements(db: Database, since: datetime) -> list[Incident]:
    return incidents.improvements(db, since)


def closed(db: Database, limit: int | None, *, dismissed: bool = False) -> list[Incident]:
    return incidents.closed(db, limit, dismissed=dismissed)


def of_one(alert: Alert) -> Incident:
    """The alert by itself, for a page about its series."""
    return incidents.of([alert])


def undelivered_notices(db: Database) -> list[Delivery]:
    return notices.undelivered(db, now())


def state_tag(alert: Alert, changed_outputs: Alert | None = None) -> Markup:
    if alert.kind == "improvement":
        return markup.tag("outputs changed too", "orange") if changed_outputs else markup.tag("improvement", "green")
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
