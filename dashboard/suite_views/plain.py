"""The view of a run that has only its figures: a plug-in's, an imported one or a pruned one."""

from datetime import timedelta

from dashboard.charts.plot import Plot, as_html
from dashboard.charts.shapes import Bar, intervals
from dashboard.charts.style import Chart, direction
from dashboard.charts.trend import trend_chart
from dashboard.components import widgets
from dashboard.data.run_trends import headline_trends
from dashboard.formatting import words
from dashboard.state import client
from dashboard.suite_views.shown import Shown

MAX_CHARTS, MAX_BARS = 4, 24


def show(shown: Shown) -> None:
    if sweeps := _sweeps(shown):
        widgets.charts(sweeps)
    else:
        widgets.plots([as_html(each) for each in _trends(shown)])
    shown.figures()


def _sweeps(shown: Shown) -> list[Chart]:
    bars: dict[str, list[Bar]] = {}
    for each in shown.headlines():
        point = words.capital(words.point(each.params)) or "The whole run"
        bars.setdefault(each.metric, []).append(Bar(point, "all", each.value or 0, each.ci_low, each.ci_high))
    charts = []
    for name in [name for name, own in bars.items() if own[1:]][:MAX_CHARTS]:
        layers, height = intervals(bars[name][-MAX_BARS:], shown.axis(name))
        part = f" · the last {MAX_BARS} of {len(bars[name])} points" if bars[name][MAX_BARS:] else ""
        charts.append(shown.chart(layers, shown.metric(name).label, direction(shown.metric(name)) + part, height))
    return charts


def _trends(shown: Shown) -> list[Plot]:
    """A single figure makes no picture, so it is drawn after those of the runs before it."""
    until = (shown.run.started_at or shown.run.queued_at) + timedelta(microseconds=1)
    found = client().read(headline_trends, shown.run, (None, until), MAX_CHARTS)
    return [trend_chart([each.line], each.metric, f"{each.title}, up to this run", widgets.zone()) for each in found]
