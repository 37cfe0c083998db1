"""The queries of the pages and the reports. Lists of runs come without their facts, which are most of their size."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from storage.connection import quoted
from storage.database import AMONG, Database
from storage.order import ORDER, PLACE
from storage.queries.history import results_of_runs
from storage.queries.runs import IS_POINT
from storage.records import MAIN_BRANCH, SCHEDULED, Origin, Point, Purpose, Run, Series

_LIGHT = "SELECT * EXCLUDE (facts) FROM store.runs"
_NEWEST_FIRST = "queued_at DESC, run_id DESC"  # the id keeps runs of one moment in order from page to page
_SEARCHED = f"""
    run_id, benchmark, suite, status, origin, nullif(purpose, 'trend'), experiment_id, worker, hardware, commit, branch,
    error, json_extract_string(settings, '$.*'), 'excluded ' || exclusion, CASE WHEN disturbed THEN 'disturbed' END,
    CASE WHEN branch <> '{MAIN_BRANCH}' THEN 'branch' END, CASE WHEN attempt > 1 THEN 'attempt ' || attempt END,
    array_to_string([
        concat(label.key, ': ', label.key, '=', label.value) FOR label IN map_entries(labels::MAP(VARCHAR, VARCHAR))
    ], ' ')
"""


@dataclass(frozen=True)
class Wording:
    """What a list shows in place of stored values, so that a search finds that too."""

    zone: str
    origins: Mapping[Origin, str]
    purposes: Mapping[Purpose, str]
    engines: Mapping[str, str]  # by the kind of server. These need the runs' facts, which are slow to read.


@dataclass(frozen=True)
class Span:
    """When a schedule measured a workload."""

    workload_id: str
    hardware: str | None
    first: datetime
    last: datetime


class Value(NamedTuple):
    """What a sparkline needs of a point."""

    value: float
    disturbed: bool
    ci_low: float | None
    ci_high: float | None


@dataclass(frozen=True)
class View:
    name: str
    comment: str
    columns: list[tuple[str, str, str]]  # each one's name, type and comment


def latest(db: Database, since: datetime | None = None, until: datetime | None = None) -> list[Run]:
    """The last point of each workload, newest first. An ad-hoc run of a benchmark's work has that benchmark's name."""
    query = f"""
        WITH last AS MATERIALIZED (
            SELECT arg_max(rowid, {PLACE}) AS row_id,
                   arg_max(benchmark, started_at) FILTER (benchmark <> suite) AS named
            FROM store.runs
            WHERE {IS_POINT} AND coalesce(started_at < ?, true)
            GROUP BY workload_id HAVING coalesce(max(started_at) >= ?, true)
        )
        SELECT * EXCLUDE (row_id, named) REPLACE (coalesce(named, benchmark) AS benchmark) FROM (
            -- Through a list, so that DuckDB reads only those rows.
            SELECT rowid AS row_id, * EXCLUDE (facts) FROM store.runs
            WHERE rowid IN (SELECT unnest(list(row_id)) FROM last)
        ) JOIN last USING (row_id) ORDER BY started_at DESC
    """
    return db.select(Run, query, until, since)


def wholly_excluded(db: Database) -> list[Run]:
    """The last run of each workload that has no point, because all of its runs are excluded. Newest first."""
    query = f"""
        {_LIGHT} WHERE run_id IN (
            SELECT arg_max(run_id, {PLACE}) FROM store.runs
            WHERE status = 'succeeded' AND purpose = 'trend'
              AND workload_id IN (SELECT workload_id FROM store.runs WHERE exclusion IS NOT NULL)
            GROUP BY workload_id HAVING count(exclusion) = count(*)
        ) ORDER BY started_at DESC
    """
    return db.select(Run, query)


def latest_results(db: Database, since: datetime, limit: int) -> list[dict[str, Any]]:
    """Those of each workload's last undisturbed point on main, newest first."""
    query = f"""
        SELECT series_id, benchmark, suite, model, hardware, metric, unit, params, value, ci_low, ci_high,
               epoch(started_at) AS timestamp_seconds
        FROM results WHERE isfinite(value) AND run_id IN (
            SELECT arg_max(run_id, {PLACE}) FROM store.runs
            WHERE {IS_POINT} AND NOT disturbed AND branch = ? GROUP BY workload_id
        ) AND started_at >= ? ORDER BY started_at DESC, series_id LIMIT ?
    """
    return db.rows(query, MAIN_BRANCH, since, limit)


def last_ended(db: Database, *, only_failed: bool = False) -> list[Run]:
    """The last run of each benchmark on main that ended by itself, apart from confirmations and comparisons.

    One that asks for several kinds of hardware has a run for each that it used in its last day. Failures come last.
    """
    query = f"""
        {_LIGHT} WHERE run_id IN (
            SELECT arg_max(run_id, queued_at) FROM store.runs
            WHERE status IN ('succeeded', 'failed', 'lost') AND purpose = 'trend' AND origin <> 'import' AND branch = ?
            GROUP BY benchmark, needs ->> 'hardware'
        ) QUALIFY queued_at > max(queued_at) OVER (PARTITION BY benchmark) - INTERVAL 1 DAY
              AND NOT (? AND status = 'succeeded')
        ORDER BY benchmark, status <> 'succeeded', queued_at
    """
    return db.select(Run, query, MAIN_BRANCH, only_failed)


def search(
    db: Database,
    words: Sequence[str] = (),
    *,
    wording: Wording | None = None,
    benchmark: str = "",
    suite: str = "",
    status: str = "",
    limit: int,
    skip: int = 0,
) -> list[Run]:
    """Newest first. Each word is somewhere in the run's names, settings, labels, commit, error or wording."""
    text = f"lower(concat_ws(' ', {', '.join([_SEARCHED, *(_worded(wording) if wording else ())])}))"
    has_all = f"list_bool_and([contains(text, lower(word)) FOR word IN [{', '.join('?' * len(words))}]])"
    query = f"""
        {_LIGHT} WHERE run_id IN (
            SELECT run_id FROM (
                SELECT run_id, queued_at, {text} AS text FROM store.runs
                WHERE ? IN ('', benchmark) AND ? IN ('', suite) AND ? IN ('', status)
            ) WHERE {has_all if words else "true"} ORDER BY {_NEWEST_FIRST} LIMIT ? OFFSET ?
        ) ORDER BY {_NEWEST_FIRST}
    """
    return db.select(Run, query, benchmark, suite, status, *words, limit, skip)


def _worded(wording: Wording) -> list[str]:
    """The SQL for each part of a run as a list words it."""

    def named(value: str, names: Mapping[Any, str]) -> str:
        return f"CASE {value} {' '.join(f'WHEN {quoted(k)} THEN {quoted(v)}' for k, v in names.items())} END"

    def local(moment: str) -> str:
        return f"strftime(timezone({quoted(wording.zone)}, {moment}::TIMESTAMPTZ), '%a %-d %b %Y, %H:%M')"

    engine = named("coalesce(facts ->> 'server_kind', settings ->> 'engine')", wording.engines)
    seconds = "round(epoch(finished_at - started_at))::BIGINT"
    return [
        f"'from ' || coalesce({named('purpose', wording.purposes)}, {named('origin', wording.origins)})",
        *([engine] if wording.engines else []),
        *(f"CASE WHEN (settings ->> '{key}') <> '' THEN '{key}' END" for key in ("draft", "baseline")),
        "CASE WHEN worker IS NOT NULL THEN 'on' END",
        local("queued_at"),
        local("nullif(started_at, queued_at)"),
        f"concat(nullif({seconds} // 60, 0) || ' min ', {seconds} % 60 || ' s')",
    ]


def suites(db: Database) -> list[str]:
    """Those that have results, the one that ran last first."""
    query = "SELECT suite FROM store.runs WHERE status = 'succeeded' GROUP BY suite ORDER BY max(queued_at) DESC"
    return db.select(lambda suite: str(suite), query)


def statuses(db: Database, since: datetime, until: datetime) -> dict[str, int]:
    query = (
        "SELECT status, count(*) AS n FROM store.runs WHERE queued_at >= ? AND queued_at < ? GROUP BY ALL ORDER BY 2"
    )
    return dict(db.select(lambda status, n: (status, n), query, since, until))


def series_of_runs(db: Database, run_ids: Collection[str], metrics: Collection[str]) -> list[Series]:
    """Those in which the runs have a value, in the order that their suites gave them."""
    query = f"""
        SELECT series.* EXCLUDE (position) FROM store.results JOIN store.series AS series USING (series_id)
        WHERE run_id {AMONG} AND metric {AMONG} AND isfinite(value) ORDER BY run_id, results.position
    """
    return db.select(Series, query, list(run_ids), list(metrics))


def last_values(db: Database, series_ids: Collection[str], count: int) -> dict[str, list[Value]]:
    """Each series' values in the last points of its workload, in the history's order."""
    chosen = f"{IS_POINT} QUALIFY row_number() OVER (PARTITION BY workload_id ORDER BY {PLACE} DESC) <= {int(count)}"
    query = f"""
        SELECT series_id, list((value, disturbed, ci_low, ci_high) ORDER BY {ORDER}) AS points
        FROM ({_results_of_series(chosen)}) GROUP BY series_id
    """
    found = db.select(lambda series_id, points: (series_id, points), query, list(series_ids), list(series_ids))
    return {series_id: [Value(*each) for each in points] for series_id, points in found}


def points_of(db: Database, series_ids: Collection[str]) -> dict[str, list[tuple[Point, str | None]]]:
    """All that the series' trends show, in the history's order. An excluded run comes with the reason."""
    query = f"""
        SELECT * EXCLUDE (purpose), purpose = 'confirmation' AS is_confirmation
        FROM ({_results_of_series("purpose <> 'experiment'")}) ORDER BY {ORDER}
    """
    found = defaultdict(list)
    for row in db.rows(query, list(series_ids), list(series_ids)):
        series_id, exclusion = row.pop("series_id"), row.pop("exclusion")
        found[series_id].append((Point(**row), exclusion))
    return found


def _results_of_series(of_runs: str) -> str:
    """A query that takes the series' ids twice, for their results in the runs that meet the condition."""
    return f"""
        WITH chosen AS MATERIALIZED (
            SELECT run_id, started_at, ordered_at, disturbed, purpose, exclusion FROM store.runs
            WHERE workload_id IN (SELECT workload_id FROM store.series WHERE series_id {AMONG}) AND {of_runs}
        ), own AS MATERIALIZED ({results_of_runs("chosen", "series_id, run_id, value, ci_low, ci_high, n")})
        FROM own JOIN chosen USING (run_id) WHERE series_id {AMONG} AND isfinite(value)
    """


def runs_by_id(db: Database, run_ids: Collection[str]) -> list[Run]:
    return db.select(Run, f"{_LIGHT} WHERE run_id {AMONG}", list(run_ids)) if run_ids else []


def series_by_id(db: Database, series_ids: Collection[str]) -> list[Series]:
    query = f"SELECT * EXCLUDE (position) FROM store.series WHERE series_id {AMONG}"
    return db.select(Series, query, list(series_ids)) if series_ids else []


def workloads_by_age(db: Database) -> list[str]:
    """The one that ran first comes first."""
    query = "SELECT workload_id FROM store.runs WHERE workload_id IS NOT NULL GROUP BY 1 ORDER BY min(queued_at), 1"
    return db.select(lambda workload_id: str(workload_id), query)


def scheduled_spans(db: Database, benchmark: str) -> list[Span]:
    """The benchmark's workloads on main, oldest first."""
    query = f"""
        SELECT workload_id, any_value(hardware) AS hardware, min(started_at) AS first, max(started_at) AS last
        FROM store.runs WHERE benchmark = ? AND branch = ? AND origin IN {SCHEDULED} AND {IS_POINT}
        GROUP BY workload_id ORDER BY first
    """
    return db.select(Span, query, benchmark, MAIN_BRANCH)


def failures(db: Database, like: Run, limit: int) -> list[tuple[str, datetime, str]]:
    """The id, time and error of the last runs that failed to do that run's work. Such a run has no workload."""
    query = """
        SELECT run_id, coalesce(started_at, queued_at) AS moment, error FROM store.runs
        WHERE status IN ('failed', 'lost') AND benchmark = ? AND branch = ? AND purpose = 'trend'
          AND (benchmark <> suite OR (settings ->> 'model') = ?) AND coalesce(hardware = ?, true)
        ORDER BY moment DESC LIMIT ?
    """
    arguments = like.benchmark, like.branch, like.settings.get("model"), like.hardware, limit
    return db.select(lambda run_id, moment, error: (run_id, moment, error or ""), query, *arguments)


def facts_over_time(db: Database, workload_id: str, names: Sequence[str]) -> list[tuple[datetime, Mapping[str, str]]]:
    """Those facts at each point of the workload, in the history's order."""
    paths = [f"$.{name}" for name in names]
    query = f"""
        SELECT started_at, json_extract_string(facts, {paths}) AS found FROM store.runs
        WHERE workload_id = ? AND {IS_POINT} ORDER BY {ORDER}
    """
    return db.select(lambda started_at, found: (started_at, dict(zip(names, found, strict=True))), query, workload_id)


def fact_of_runs(db: Database, run_ids: Collection[str], name: str) -> dict[str, str | None]:
    """That fact by run id, with None for a run that lacks it."""
    query = f"SELECT run_id, facts ->> ? AS value FROM store.runs WHERE run_id {AMONG}"
    return dict(db.select(lambda run_id, value: (run_id, value), query, name, list(run_ids)))


def views(db: Database) -> list[View]:
    """Results first, since that is where most queries start."""
    query = """
        SELECT view_name AS name, any_value(views.comment) AS comment,
               list((column_name, data_type, columns.comment) ORDER BY column_index) AS columns
        FROM duckdb_views() AS views JOIN duckdb_columns() AS columns ON table_oid = view_oid
        WHERE views.schema_name = 'main' AND views.database_name = current_database() AND NOT views.internal
        GROUP BY name ORDER BY name <> 'results', name <> 'runs', name
    """
    return db.select(View, query)
