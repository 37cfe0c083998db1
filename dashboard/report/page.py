"""Gathers a report's parts. It reads results, alerts and facts, and never a run's details, errors or log."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path
from textwrap import wrap
from typing import Any

import jinja2
from markupsafe import Markup

from bench.config.load import Config
from bench.experiments.choose.finding import Choice
from bench.experiments.choose.request import ChooseRequest
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.historical import compare_stored
from bench.history.report_request import ReportRequest, bounds
from bench.regressions import causes
from bench.spec import display
from bench.spec.errors import InputError, existing
from bench.spec.prompt_text import differences_without_prompts
from bench.spec.registry import find_metric
from dashboard.charts.changes import by_weight, changes_chart
from dashboard.charts.frontier import frontier_chart
from dashboard.charts.plot import as_html
from dashboard.charts.style import Chart, Spec, specification
from dashboard.charts.trend import trend_chart
from dashboard.data import headlines, trends
from dashboard.data.incidents import Described, describe, history_table, period, state_tag
from dashboard.data.run_trends import headline_trends
from dashboard.data.runs import with_server_kinds
from dashboard.formatting import choice, markup, messages, tables, words
from dashboard.report import pictures
from dashboard.report.capacity import capacity_table
from storage.database import Database
from storage.queries import browsing, experiments, history, incidents, runs
from storage.records import MAIN_BRANCH, Incident, Run, now

MAX_CHARTS = 30
MAX_LINES = 4
MAX_TRENDS = 12
CHART_WIDTH, CHOICE_WIDTH, PHONE_WIDTH = 500, 860, 340
TITLE_WIDTH = 38  # characters that fit on a phone
LEAD_IN = timedelta(days=28)  # a trend begins this long before the report's days
AFTER_RECOVERY = timedelta(days=3)  # a chart goes on this long, even past the report's days
NO_CHART = "The chart could not be drawn, most likely because of a limit on memory such as ulimit -v."

_TEMPLATE = Path(__file__).with_name("template.html")


def render_page(db: Database, config: Config, request: ReportRequest) -> str:
    parts = (_of_choice if request.choice is not None else _of_runs if request.runs else _of_days)(db, config, request)
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(_TEMPLATE.read_text())
    return template.render(
        parts, has_price=bool(request.hourly_price), style=Markup(markup.STYLE), made=words.when(now(), config.zone)
    )


def _of_choice(db: Database, config: Config, request: ReportRequest) -> dict[str, Any]:
    experiment = existing(experiments.find(db, str(request.choice)), "experiment", str(request.choice))
    if experiment.kind != ChooseRequest.kind or not experiment.finding:
        raise InputError(f"the experiment {request.choice} is no choice that has ended with a finding.")
    found = Choice.from_json(experiment.finding)
    chart = frontier_chart(found)
    where = f" on {'; '.join(found.hardware)}" if found.hardware else ""
    about = (
        f"Measured with {', '.join(found.benchmarks)}{where}, starting {words.when(experiment.queued_at, config.zone)}."
    )
    return {
        "title": "Which option to deploy",
        "summary": found.sentence,
        "choice": {
            "chart": _picture(chart, CHOICE_WIDTH),
            "table": choice.options_table(found),
            "notes": choice.notes(found),
            "basis": f"{about} {found.basis_in_words()}",
        },
        "capacity": None,
    }


def _of_runs(db: Database, config: Config, request: ReportRequest) -> dict[str, Any]:
    found = compare_stored(db, request.runs or (), request.margin, config, request.metrics or ())
    pair = [run for run_id in found.run_ids if (run := runs.find(db, run_id))]
    roles = dict(zip(("Baseline", "Candidate"), pair, strict=True))
    sides = [
        (role, run.benchmark, words.setup(run), words.when(run.started_at, config.zone), _status(run))
        for role, run in roles.items()
    ]
    return {
        "title": f"{found.benchmark}: {found.in_words()}",
        "summary": " ".join(filter(None, (_largest_change(found), found.basis_in_words()))),
        "about": messages.of_experiment(found.not_judged_in_words(), pair[1]),
        "comparison": [
            _picture(changes_chart(found), CHART_WIDTH),
            tables.verdicts(found, pair[1]) if found.rows else "",
            markup.table(("", "Benchmark", "Setup", "Started", "Status"), sides),
            markup.table(
                (),
                [(markup.tag("check failed", "red"), messages.of_run(each, pair[1])) for each in found.failed_checks],
            ),
            markup.table(
                (),
                [(markup.tag("warning", "orange"), messages.of_experiment(each, pair[1])) for each in found.warnings],
            ),
            tables.differences(found.differences, ("Baseline", "Candidate")) if found.differences else "",
        ],
        "capacity": capacity_table(db, list(roles.items()), config, request.hourly_price),
    }


def _largest_change(found: Comparison) -> str:
    if not (row := next((each for each in by_weight(found) if each.change()), None)):
        return ""
    return f"{row.label}{f' at {messages.of_experiment(row.at)}' if row.at else ''}: {row.verdict}, {row.change()}."


def _status(run: Run) -> str:
    exclusion = f"excluded from trends: {run.exclusion}" if run.exclusion else ""
    return ", ".join(filter(None, (run.status, "disturbed" if run.disturbed else "", exclusion)))


def _of_days(db: Database, config: Config, request: ReportRequest) -> dict[str, Any]:
    first, last = request.days(config.zone)
    within = bounds(first, last, config.zone)
    drawn_days = within[0] - LEAD_IN, within[1]
    latest = _latest_on_main(db, within)
    known = latest or _latest_on_main(db, drawn_days)  # days without results still show what led up to them
    worse, better = incidents.standing_in(db, *within), incidents.improvements(db, *within)
    statuses, labels = browsing.statuses(db, *within), words.workload_labels(known)
    ended = ", ".join(f"{count:,} {status}" for status, count in reversed(statuses.items()))
    regressions = [_change(db, config, each, within[1], index < MAX_CHARTS) for index, each in enumerate(worse)]
    # Those with a regression have a chart already.
    described = describe(db, worse)
    charted = {
        each.run.workload_id for each, part in zip(described, regressions, strict=True) if each.run and part["chart"]
    }
    steady = [run for run in known if run.workload_id not in charted]
    drawn = _trends(db, config, steady, labels, drawn_days)
    return {
        "title": f"Inference benchmarks, {first.day} {first:%B %Y} to {last.day} {last:%B %Y}",
        "summary": _in_brief(described, bool(latest)),
        "about": f"{display.count(sum(statuses.values()), 'run')}{f' ({ended})' if ended else ''}.",
        "capacity": capacity_table(
            db, [(labels[str(run.workload_id)], run) for run in latest], config, request.hourly_price
        ),
        "regressions": regressions,
        "trends": drawn,
        "not_drawn": max(0, len(steady) - MAX_TRENDS),
        "improvements": [_change(db, config, each, within[1], False) for each in better],
        "latest": _latest(db, config, latest, labels),
    }


def _latest_on_main(db: Database, within: tuple[datetime, datetime]) -> list[Run]:
    on_main = [run for run in browsing.latest(db, *within) if run.branch == MAIN_BRANCH]
    return sorted(with_server_kinds(db, on_main), key=lambda run: run.benchmark)


def _in_brief(worse: Sequence[Described], has_results: bool) -> str:
    if not worse:
        return "No incident stood in these days" + ("." if has_results else ", but nothing was measured on main.")
    lead = max(worse, key=lambda each: each.size)
    setup = " on ".join(filter(None, (words.model(lead.run), lead.run.hardware))) if lead.run else ""
    where = f"{lead.lead.benchmark} ({setup})" if setup else lead.lead.benchmark
    which = "The largest" if worse[1:] else "It"
    return (
        f"{display.count(len(worse), 'incident')} stood in these days. {which} is in {where}. {lead.message(lead.lead)}"
    )


def _trends(
    db: Database, config: Config, latest: Sequence[Run], labels: dict[str, str], within: trends.Range
) -> list[dict[str, Any]]:
    """The fewer the workloads, the more of each one's headline figures are drawn."""
    return [
        {
            "label": labels[str(run.workload_id)],
            "about": words.setup(run),
            "chart": as_html(trend_chart([each.line], each.metric, each.title, config.zone), in_report=True),
        }
        for run in latest[:MAX_TRENDS]
        for each in headline_trends(db, run, within, 2 if 2 * len(latest) <= MAX_TRENDS else 1)
    ]


def _change(db: Database, config: Config, incident: Incident, until: datetime, has_chart: bool) -> dict[str, Any]:
    first, chart, differing = incident.alerts[0], None, causes.of_alerts(incident.alerts)
    if incident.ended_at:
        until = max(until, incident.ended_at + AFTER_RECOVERY)
    if (run := runs.find(db, str(first.run_id))) and has_chart:
        line = trends.load_line(db, run, str(first.series_id), run.benchmark, (None, until))
        line = replace(line, failures=[each._replace(error="") for each in line.failures])
        if line.points:
            metric, marks = find_metric(run, str(first.metric)), trends.upgrades(db, str(run.workload_id))
            plot = trend_chart([line], metric, trends.title(db, first, metric), config.zone, marks)
            chart = as_html(plot, in_report=True)
    (shown,) = describe(db, [incident])
    lines = [(state_tag(each, shown.changed_outputs), shown.message(each)) for each in incident.alerts]
    unexplained = causes.NOTHING_DIFFERS if differing == {} else ""
    return {
        "benchmark": first.benchmark,
        "about": " · ".join(filter(None, (period(incident, config.zone), words.setup(run) if run else ""))),
        "lines": markup.table((), lines[:MAX_LINES], even=True, first="13rem"),
        "more": lines[MAX_LINES:]
        and (len(lines) - MAX_LINES, markup.table((), lines[MAX_LINES:], even=True, first="13rem")),
        "history": history_table(incident, config.zone),
        "chart": chart or "",
        "causes": tables.differences(differences_without_prompts(differing)) if differing else unexplained,
    }


def _specification(chart: Chart, width: int) -> Spec:
    config = {"font": "sans-serif", "axis": {"gridOpacity": 0.4, "titleFontWeight": 400}}
    return specification(chart) | {"width": width, "padding": {"right": 24, "bottom": 4}, "config": config}


def _picture(chart: Chart | None, width: int) -> str:
    """It comes in two widths, since shrinking one would shrink its text."""
    if not chart:
        return ""
    wide = _specification(chart, width)
    if (drawn := pictures.draw([wide, _for_a_phone(wide)])) is None:
        return markup.quiet(NO_CHART)
    return Markup('<figure><div class="wide">{}</div><div class="narrow">{}</div></figure>').format(*map(Markup, drawn))


def _for_a_phone(chart: Spec) -> Spec:
    title = {
        name: wrap(text, TITLE_WIDTH) for name in ("text", "subtitle") if isinstance(text := chart["title"][name], str)
    }
    return chart | {"width": PHONE_WIDTH, "padding": {"right": 8, "bottom": 4}, "title": chart["title"] | title}


def _latest(db: Database, config: Config, latest: Sequence[Run], labels: dict[str, str]) -> Markup | None:
    chosen, rows = headlines.headline_series(db, latest, (), whole=True), []
    for run in latest:
        results, cells = {series.series_id: result for series, result in history.results(db, run.run_id)}, []
        for series in chosen[str(run.workload_id)]:
            metric, result = find_metric(run, series.metric), results[series.series_id]
            value = markup.joined(
                [words.amount(result.value, metric), markup.quiet(words.bounds(result.ci_low, result.ci_high, metric))],
                " &nbsp;",
            )
            cells.append(markup.over(value, ", ".join(filter(None, (metric.label, words.point(series.params))))))
        about = f"{words.setup(run)} · {words.when(run.started_at, config.zone)}"
        if run.disturbed:
            about += " · disturbed"
        rows.append(
            (markup.over(labels[str(run.workload_id)], about), *cells, *[""] * (headlines.FIGURES - len(cells)))
        )
    return markup.table((), rows, even=True, first="28%") if rows else None
