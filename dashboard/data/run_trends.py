"""The trends of a run's headline figures."""

from dataclasses import replace
from typing import NamedTuple

from bench.spec.registry import metric_of
from bench.spec.suite import Metric
from dashboard.data import headlines, trends
from dashboard.formatting import words
from storage.database import Database
from storage.records import Run


class Trend(NamedTuple):
    title: str
    metric: Metric
    line: trends.Line


def headline_trends(db: Database, run: Run, within: trends.Range, most: int) -> list[Trend]:
    """Of a sweep, the last point. Failed runs come without their errors, which may quote a prompt."""
    found = []
    for series in headlines.headline_series(db, [run], (), whole=True)[str(run.workload_id)][:most]:
        metric, line = metric_of(run, series), trends.load_line(db, run, series.series_id, run.benchmark, within)
        if line.points:
            title = ", ".join(filter(None, (metric.label, words.point(series.params))))
            failures = [each._replace(error="") for each in line.failures]
            found.append(Trend(title, metric, replace(line, failures=failures)))
    return found
