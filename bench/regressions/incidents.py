"""Merges what a workload's history shows into its stored alerts: which alert is which, and whose incident it is.

A place counts the workload's runs in the order of its history. A confirmation has the place of the run that it checks.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import count

from bench.regressions import commits
from bench.spec.series import digest
from storage.queries.history import PointRun
from storage.records import DECIDED, FINAL, OPEN, Alert, AlertKind, AlertState, Decision

NEARBY = 2  # runs by which two timings may disagree about where one change began
OUTGROWN = 1.5  # a regression is reopened once it is this many times the size that someone decided about
LASTING_RUNS = 3  # that show a change after someone has called it noise, and so reopen it

Span = tuple[int, int]  # the first and the last place


class Timeline:
    """The places of a workload's runs. An excluded run has one too, since an alert may have begun with it."""

    def __init__(self, runs: Sequence[PointRun]) -> None:
        self._runs, self._places, place = runs, dict[str, int](), 0
        for run in runs:
            self._places[run.run_id] = place = place + (not run.is_confirmation)

    def place(self, run_id: str | None) -> int:
        """A run that has been removed comes before all others."""
        return self._places.get(run_id or "", -1)

    def around(self, run_ids: Sequence[str], first: int, last: int) -> Span:
        """From the series' run at one index to that at another, with the runs beside them that the series lacks."""
        start = min(self.place(run_ids[first - 1]) + 1, self.place(run_ids[first])) if first > 0 else 0
        if last + 1 >= len(run_ids):
            return start, len(self._runs)
        return start, max(self.place(run_ids[last + 1]) - 1, self.place(run_ids[last]))

    def last_before(self, moment: datetime) -> str | None:
        return next((run.run_id for run in reversed(self._runs) if run.started_at <= moment), None)


@dataclass(frozen=True)
class Candidate:
    """An alert as the history shows it now, with no id yet."""

    alert: Alert
    state: AlertState  # that the history gives it, whatever anyone has decided
    plausible: Span  # where it began
    near: Span  # where a stored alert of the same change may have been put
    exact: Span  # the same, for an alert that was closed as no change
    is_timing: bool = False
    showing: Sequence[int] = ()  # the places of the runs that show it. Only an alert marked as noise needs them.
    least_change: float = 0.0  # its size is surely no smaller. 0 if a later change has taken over.


@dataclass(frozen=True)
class Reconciled:
    alerts: list[Alert]  # the workload's from now on
    gone: list[Alert]  # the improvements that have turned out to be none
    reopenings: list[Decision]


def reconcile(stored: Sequence[Alert], found: Sequence[Candidate], timeline: Timeline, moment: datetime) -> Reconciled:
    """A change keeps the id, the decision and the notice of the stored alert that is nearest to it."""
    stored = [_with_what_was_decided(alert, timeline) for alert in stored]
    matched, taken = _matches(stored, found, timeline), {alert.alert_id for alert in stored}
    settled, loose = list[Candidate](), list[Candidate]()
    for index, new in enumerate(found):
        if old := matched.get(index):
            is_loose = old.state in ("suspected", "dismissed") and not (
                old.triaged_at or old.note or old.notice_id or old.cause
            )
            (loose if is_loose else settled).append(replace(new, alert=_updated(old, new)))
        else:
            ids = (digest([*_subject(new.alert), new.alert.run_id, salt]) for salt in count())
            loose.append(replace(new, alert=replace(new.alert, alert_id=next(i for i in ids if i not in taken))))
            taken.add(loose[-1].alert.alert_id)
    found_again = {alert.alert_id for alert in matched.values()}
    unmatched = [alert for alert in stored if alert.alert_id not in found_again]
    incidents: dict[str, list[Candidate]] = {}
    for member in settled:
        incidents.setdefault(member.alert.incident_id, []).append(member)
    for new in sorted(loose, key=lambda each: not each.alert.incident_id):
        incident_id = _incident_for(new, incidents, timeline)
        incidents.setdefault(incident_id, []).append(replace(new, alert=replace(new.alert, incident_id=incident_id)))
    current, reopenings = list[Alert](), list[Decision]()
    for incident_id, members in incidents.items():
        members = _with_shared_decision(members)
        if overturned := next(_overturned(members, timeline), None):
            cause, reason = overturned
            reopenings.append(Decision(incident_id, moment, "reopen", reason, "detection"))
            current += (_reopened(each, cause, moment) for each in members)
        else:
            current += (each.alert for each in members)
    gone = [alert for alert in unmatched if alert.kind == "improvement"]
    lost = (alert for alert in unmatched if alert.kind != "improvement")
    current += (alert if alert.state in FINAL else replace(alert, state="dismissed") for alert in lost)
    return Reconciled(current, gone, reopenings)


def _with_what_was_decided(alert: Alert, timeline: Timeline) -> Alert:
    """Notes the last run and the size that a new decision knew of. Only what goes beyond them can be news."""
    if alert.state not in DECIDED or not alert.triaged_at or timeline.place(alert.decided_run_id) >= 0:
        return alert
    last = max(timeline.last_before(alert.triaged_at), alert.run_id, key=timeline.place)
    return replace(alert, decided_run_id=last, decided_limit=_limit(alert))


def _matches(stored: Sequence[Alert], found: Sequence[Candidate], timeline: Timeline) -> dict[int, Alert]:
    """The stored alert of each candidate that has one, by the candidate's index."""
    pairs = []
    for index, new in enumerate(found):
        for old in (each for each in stored if _subject(each) == _subject(new.alert)):
            # What was closed as no change must not swallow a real one that follows it.
            first, last = new.exact if old.state in ("noise", "dismissed") else new.near
            if first <= (place := timeline.place(old.run_id)) <= last:
                distance = abs(place - timeline.place(new.alert.run_id))
                pairs.append((old.state == "dismissed" and not old.decided_run_id, distance, index, old))
    matched, left = dict[int, Alert](), {alert.alert_id: alert for alert in stored}
    for *_, index, old in sorted(pairs, key=lambda pair: pair[:3]):
        if index not in matched and old.alert_id in left:
            matched[index] = left.pop(old.alert_id)
    return matched


def _updated(old: Alert, found: Candidate) -> Alert:
    new = found.alert
    if old.state in FINAL and not found.is_timing:  # accepting new outputs moves the pin that they are measured by
        return replace(old, ended_at=new.ended_at)
    ids = replace(new, alert_id=old.alert_id, incident_id=old.incident_id, notice_id=old.notice_id, note=old.note)
    return _decided_like(commits.with_findings(ids, old), old)


def _decided_like(alert: Alert, model: Alert) -> Alert:
    """An acknowledgement outlasts a time in which its alert was dismissed, as while a run was excluded."""
    is_acknowledged = model.decided_run_id and alert.state != "recovered"
    return replace(
        alert,
        state=model.state if model.state in FINAL else "acknowledged" if is_acknowledged else alert.state,
        triaged_at=model.triaged_at,
        decided_run_id=model.decided_run_id,
        decided_limit=model.decided_limit if model.alert_id == alert.alert_id else _limit(alert),
    )


def _incident_for(new: Candidate, incidents: Mapping[str, Sequence[Candidate]], timeline: Timeline) -> str:
    """The incident with the nearest alert of the same change; or else one of its own."""
    own, place = new.alert.incident_id, timeline.place(new.alert.run_id)
    fitting = [
        (incident_id != own, abs(timeline.place(member.alert.run_id) - place), incident_id)
        for incident_id, members in incidents.items()
        for member in members
        if _began_together(new, member, timeline) and _may_join(new, members, timeline)
    ]
    if fitting:
        return min(fitting)[-1]
    return own if own and own not in incidents else digest(["incident", new.alert.alert_id, own])


def _began_together(one: Candidate, other: Candidate, timeline: Timeline) -> bool:
    if (one.alert.kind == "improvement") != (other.alert.kind == "improvement"):
        return False
    if not (one.is_timing and other.is_timing):
        return one.alert.run_id == other.alert.run_id
    # A slide lasts long, and a step in the middle of it is another change.
    is_mixed = (one.alert.kind == "drift") != (other.alert.kind == "drift")
    (first, last), (other_first, other_last) = (
        (timeline.place(each.alert.run_id),) * 2 if is_mixed and each.alert.kind == "drift" else each.plausible
        for each in (one, other)
    )
    return first <= other_last + NEARBY and other_first <= last + NEARBY


def _may_join(new: Candidate, members: Sequence[Candidate], timeline: Timeline) -> bool:
    """Two steps of a series are two incidents. A decision on timings covers only timings that had changed by then."""
    if any(_subject(each.alert) == _subject(new.alert) for each in members):
        return False
    decided = [each for each in members if each.alert.decided_run_id]
    return not decided or any(
        new.is_timing and each.is_timing and new.plausible[0] <= timeline.place(each.alert.decided_run_id)
        for each in decided
    )


def _with_shared_decision(members: Sequence[Candidate]) -> list[Candidate]:
    """A timing that shows the change only after the latest decision takes that decision too."""
    decided = [each.alert for each in members if each.is_timing and each.alert.decided_run_id]
    if not (model := max(decided, key=_decided_at, default=None)):
        return list(members)
    return [
        replace(each, alert=replace(_decided_like(each.alert, model), note=model.note))
        if each.is_timing and each.alert.state in OPEN and _decided_at(each.alert) < _decided_at(model)
        else each
        for each in members
    ]


def _decided_at(alert: Alert) -> float:
    return alert.triaged_at.timestamp() if alert.triaged_at else 0.0


def _overturned(members: Sequence[Candidate], timeline: Timeline) -> Iterator[tuple[Candidate, str]]:
    """The alerts that go against the decision about them, each with the reason."""
    for each in members:
        alert, decided_at = each.alert, timeline.place(each.alert.decided_run_id)
        if alert.state == "noise" and len({place for place in each.showing if place > decided_at}) >= LASTING_RUNS:
            yield each, "It was marked as noise, but has lasted."
        elif alert.state in DECIDED and alert.decided_limit and each.least_change > alert.decided_limit:
            yield each, "It has grown by half since the decision."


def _reopened(member: Candidate, cause: Candidate, moment: datetime) -> Alert:
    """The incident is sent again. Timings do not take back a decision about outputs, nor outputs one about timings."""
    alert = replace(member.alert, notice_id=None)
    if member.is_timing != cause.is_timing:
        return alert
    return replace(alert, state=member.state, triaged_at=moment, decided_run_id=None, decided_limit=None)


def _limit(alert: Alert) -> float:
    """A size that is still within its interval has not grown: it is only better known."""
    size = abs((alert.value_after or 0) - (alert.value_before or 0))
    return max(OUTGROWN * size, abs(alert.change_low or 0), abs(alert.change_high or 0))


def _subject(alert: Alert) -> tuple[AlertKind, str | None]:
    """A regression may turn out to be the start of a drift, so the two kinds match each other."""
    return "regression" if alert.kind == "drift" else alert.kind, alert.series_id
