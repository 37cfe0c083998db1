"""Incidents, which are read from their alerts, and their histories. Improvements are grouped in the same way."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from storage.database import AMONG, Database, as_row
from storage.records import BY_URGENCY, OPEN, Alert, Commit, Decision, Incident

_WORSE = "kind <> 'improvement'"


def add_decisions(db: Database, decisions: Sequence[Decision]) -> None:
    db.insert("decisions", [as_row(each) for each in decisions])


def find(db: Database, incident_or_alert_id: str) -> Incident | None:
    return next(iter(_with_an_alert(db, f"{_WORSE} AND ? IN (incident_id, alert_id)", incident_or_alert_id)), None)


def still_open(db: Database) -> list[Incident]:
    return _with_an_alert(db, f"{_WORSE} AND state IN {OPEN}")


def closed(db: Database, limit: int | None = None, *, dismissed: bool = False) -> list[Incident]:
    """Those that were closed last come first."""
    query = f"""
        SELECT incident_id FROM incidents WHERE state NOT IN {OPEN} AND (state = 'dismissed') = ?
        ORDER BY greatest(started_at, ended_at, triaged_at) DESC, incident_id LIMIT ?
    """
    ids = db.select(lambda incident_id: str(incident_id), query, dismissed, limit)
    found = {each.incident_id: each for each in _with_an_alert(db, f"incident_id {AMONG}", ids)}
    return [found[each] for each in ids if each in found]


def begun_by(db: Database, run_id: str) -> list[Incident]:
    return _with_an_alert(db, "run_id = ? AND state <> 'dismissed'", run_id)


def improvements(db: Database, since: datetime, until: datetime | None = None) -> list[Incident]:
    return _with_an_alert(db, f"NOT {_WORSE} AND started_at >= ? AND coalesce(started_at < ?, true)", since, until)


def standing_in(db: Database, since: datetime, until: datetime) -> list[Incident]:
    """Those that stood at some moment of that time. One stands until it recovers or is accepted as the new level."""
    last = f"""CASE WHEN state IN {OPEN} THEN 'infinity' WHEN state = 'accepted' THEN least(ended_at, triaged_at)
                    ELSE ended_at END"""
    condition = (
        f"{_WORSE} AND state NOT IN ('dismissed', 'noise') AND started_at < ? AND greatest(started_at, {last}) >= ?"
    )
    return _with_an_alert(db, condition, until, since)


def of(alerts: Sequence[Alert], decisions: Sequence[Decision] = ()) -> Incident:
    """The incident of these alerts. It leaves out the dismissed ones, unless all are. The view `incidents` agrees."""
    kept = sorted(
        [each for each in alerts if each.state != "dismissed"] or alerts,
        key=lambda each: (BY_URGENCY.index(each.state), -abs(each.change_pct or 0), each.alert_id),
    )
    lead, first = kept[0], min(kept, key=lambda each: (each.started_at, each.run_id or ""))
    ends = [each.ended_at for each in kept if each.ended_at]
    ended_at = max(ends) if len(ends) == len(kept) else None
    span = first.run_id, first.started_at, ended_at
    history = list(decisions)
    culprit = next((Commit.from_json(each.culprit) for each in kept if isinstance(each.culprit, dict)), None)
    found = culprit, next((each.cause for each in kept if each.cause), None)
    names = lead.incident_id, lead.benchmark, lead.state
    return Incident(*names, *span, lead.change_pct, kept, history, len(history), *found)


def _with_an_alert(db: Database, condition: str, *arguments: object) -> list[Incident]:
    """The incidents that have an alert which meets the condition: the open ones by urgency, and newest first."""
    chosen = f"WHERE incident_id IN (SELECT incident_id FROM store.alerts WHERE {condition})"
    alerts, decisions = defaultdict(list), defaultdict(list)
    # The history is read first, so that a revision never vouches for a state that is older than it.
    for decision in db.select(Decision, f"FROM store.decisions {chosen} ORDER BY decided_at", *arguments):
        decisions[decision.incident_id].append(decision)
    for alert in db.select(Alert, f"FROM store.alerts {chosen} ORDER BY incident_id", *arguments):
        alerts[alert.incident_id].append(alert)
    found = (of(own, decisions[incident_id]) for incident_id, own in alerts.items())
    return sorted(found, key=lambda each: (min(BY_URGENCY.index(each.state), len(OPEN)), -each.started_at.timestamp()))
