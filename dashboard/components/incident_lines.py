"""Incidents in a list: each one's size and state, where it happened, since when, and why."""

from collections.abc import Sequence
from datetime import datetime, time, timedelta

from markupsafe import Markup

from bench.regressions import causes
from bench.regressions.alerting import size_words
from bench.regressions.triage import DONE
from bench.spec.display import count
from bench.spec.registry import find_metric
from dashboard.components import widgets
from dashboard.data import incidents
from dashboard.data.incidents import Described
from dashboard.formatting import markup, words
from dashboard.state import client
from storage.records import Incident, now

MAX_CAUSES = 3  # in a line


def yesterday() -> datetime:
    """When it began for the visitor. What came since is new."""
    zone = widgets.zone()
    return datetime.combine(now().astimezone(zone).date() - timedelta(days=1), time(), zone)


def show(listed: Sequence[Incident]) -> None:
    draw([line(each) for each in client().read(incidents.describe, listed)])


def draw(lines: Sequence[tuple[str, str]]) -> None:
    if lines:
        widgets.html(markup.entries(lines))


def line(shown: Described) -> tuple[str, str]:
    """Its size and state, and then the rest."""
    incident, lead = shown.incident, shown.lead
    if lead.kind == "improvement":
        name = markup.link(lead.benchmark, "trends", **place_on_trends(shown))
    else:
        name = markup.link(lead.benchmark, "alerts", alert=lead.alert_id)
    text = shown.message(lead)
    if others := len(incident.alerts) - 1:
        text += f" And {others} more from the same change."
    if shown.changed_outputs:
        text += f" It may be no gain: see the alert on {shown.changed_outputs.benchmark}."
    decided = [f"{DONE[last.action]} on {widgets.when(last.decided_at)}" for last in incident.decisions[-1:]]
    decided += [f"note: {each.note}" for each in incident.decisions if each.note][-1:]
    heading = markup.joined([name, words.setup(shown.run) if shown.run else "", markup.quiet(_when(incident))], " · ")
    body = markup.joined([heading, text, _why(incident)], "<br>")
    state = incidents.state_tag(lead, shown.changed_outputs)
    return markup.joined([_size(shown), state], " "), markup.over(body, words.capital(" · ".join(decided)))


def matches(shown: Described, wanted: Sequence[str]) -> bool:
    """Whether each of those words in lower case is in its line, in another of its alerts, or in an earlier note."""
    more = [shown.message(each) for each in shown.incident.alerts] + [
        each.note or "" for each in shown.incident.decisions
    ]
    text = " ".join([*(Markup(cell.replace(Markup("<"), Markup(" <"))).striptags() for cell in line(shown)), *more])
    return all(word in text.lower() for word in wanted)


def place_on_trends(shown: Described) -> dict[str, str]:
    """The parameters of the Trends page that show its first alert."""
    if not (series := shown.series):
        return {"workload": str(shown.run.workload_id)} if shown.run else {}
    at = {"at": words.point(series.params)} if series.params else {}
    return {"workload": series.workload_id, "metric": series.metric} | at


def _size(shown: Described) -> Markup:
    lead = shown.lead
    if lead.kind == "check" or not shown.run or lead.value_before is None or lead.value_after is None:
        return Markup()
    size = size_words(find_metric(shown.run, str(lead.metric)), lead.value_before, lead.value_after)
    return Markup('<span class="size">{}</span>').format(size)


def _when(incident: Incident) -> str:
    """An open incident that was found days after it began says so, since that is when it became news."""
    period, lead = words.capital(incidents.period(incident, widgets.zone())), incident.alerts[0]
    if lead.raised_at and lead.raised_at > incident.started_at and lead.state in ("suspected", "confirmed"):
        return f"{period}; {lead.state} {widgets.ago(lead.raised_at)}"
    return period if lead.run_id else ""


def _why(incident: Incident) -> str:
    if culprit := incident.culprit:
        commit = Markup('<a class="link" href="{}" rel="noreferrer">{}</a>') if culprit.url else Markup("<b>{1}</b>")
        return Markup("Caused by {}").format(commit.format(culprit.url, culprit.in_words()))
    if (found := causes.of_alerts(incident.alerts)) is None:
        return incident.cause or ""
    total = causes.commits_of(incident.alerts)[1]
    texts = [
        f"{words.name(name)} {words.from_to(*found[name])}"
        + (f" ({count(total, 'commit')})" if name == "commit" and total else "")
        for name in sorted(found, key=lambda name: name != "commit")[:MAX_CAUSES]
    ]
    if len(found) > MAX_CAUSES:
        texts.append(f"and {len(found) - MAX_CAUSES} more")
    changed = f"Changed with it: {'; '.join(texts)}." if texts else "Nothing recorded changed with it."
    return " ".join(filter(None, (incident.cause, changed)))
