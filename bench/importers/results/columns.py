"""Tells what a plain CSV's further columns are, from their names and from how their values run through the file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from bench.importers.results.fields import is_commit_date, is_fact, is_list_of_figures, is_private
from bench.importers.results.measurement import Options
from bench.importers.results.sheet import Sheet
from bench.spec.errors import InputError
from storage.masking.names import names_work
from storage.queries.machines import HOST_FIELDS

Role = Literal["parameter", "fact", "measured", "private"]

_STATISTIC = re.compile(
    r"((value|sample)_)?(std_?(dev|err(or)?)?|stdev|standard_(deviation|error)|sd|sem?|sigma|var(iance)?|cv|rsd|mad|iqr|"
    r"spread|jitter|min(imum)?|max(imum)?|mean|avg|average|median|p\d[\d.]*|q[13]|err(ors?)?|ci\d*(_\w+)?|"
    r"(low|high|lower|upper)(_(ci|bound))?|margin_of_error|±|\+/_?|"
    r"((n|num|total|requests)_)?(errors?|failed|failures?|completed|successful|retries|timeouts)"
    r"(_(count|requests|rate))?)"
    r"(_?[(\[]?(value|[nuµm]?s|ts|%|pct)[)\]]?)?"
)
_LIKE_A_MEASUREMENT = re.compile(
    r"(^|[_.(\[])(std|stddev|stdev|mean|avg|median|p\d\d+|duration|elapsed|latency|ttft|tpot|itl|throughput|temp|power|"
    r"watts|energy|util(i[sz]ation)?|usage|used|peak|mem(ory)?|errors?|cost|time|ms|s|sec|seconds|pct|[mg]i?b)($|[_.)\]])"
)
_LOAD = re.compile(r"(max_)?concurrency|batch(_size)?|(n_)?threads|users|(request_)?rate")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)? ?%?|n/?a|nan|null|none|-", re.IGNORECASE)
_NEVER_WORK = re.compile(r"(.*[._])?(seed|uuid|date|time|time_?stamp)")
_OF_A_SERIES = ("benchmark", "model", "hardware", "branch", "metric")


@dataclass(frozen=True)
class _Course:
    """How a column's value changes from each row of a series to the next."""

    series: int
    steps: int
    changes: int
    returns: int  # changes to a value that it had before
    at_once: int  # changes between rows of the same time
    is_one_time: bool
    is_unlike: bool  # the measured values differ far more across a change than between rows with the same value
    is_far: bool  # across a change, they differ by over a factor of two

    @property
    def is_steady(self) -> bool:
        return self.changes <= max(self.series, self.steps / 4)

    @property
    def recurs(self) -> bool:
        return 2 * self.returns > self.changes

    @property
    def is_swept(self) -> bool:
        """Its values stand side by side at each time."""
        return 2 * self.at_once > self.changes


def roles_of(sheet: Sheet, names: Sequence[str], options: Options, stored: Collection[str]) -> dict[str, Role]:
    """Any other column is a parameter, a fact or a further measurement, by its name and by how its values change:

    - A statistic or a count of failures, such as `stddev`, `p95` or `errors`, is a measurement. So is a column named
      like one, such as `duration_s`, that changes from run to run. It splits no series, and its numbers are kept as
      samples.
    - A name such as `version`, `host`, `image` or `notes` is a fact.
    - Any other is a parameter if its values are constant, rarely change, are round numbers, or recur as in a sweep. So
      is one of the above whose values stand side by side in run after run, with clearly different results.

    If that does not settle it, the command asks for `--parameter` or `--ignore`.
    """
    # `stored` are the parameters that earlier imports gave these benchmarks.
    texts = {name: sheet.texts(name, 1000) for name in names}
    roles = {name: role for name in names if (role := _by_name(name, texts[name], options, stored))}
    usual = {name: _usual(name, texts[name]) for name in names}
    # A sweep has few values. Once it is known, the columns after it are followed within each of its points.
    order = ["fact", "private", None, "measured"]
    for name in sorted({*names} - {*roles}, key=lambda name: (order.index(usual[name]), len(texts[name]), name)):
        points = [each for each, role in roles.items() if role == "parameter" and usual[each] not in order[:2]]
        if not (role := _by_course(name, texts[name], _course(sheet, name, points))):
            raise InputError(
                f"the column {name} may tell unlike work apart, or only describe a run. Add --parameter {name} for a "
                f"series for each of its values, or --ignore {name} for one series."
            )
        roles[name] = role
    return roles


def _by_name(name: str, texts: Sequence[str], options: Options, stored: Collection[str]) -> Role | None:
    """None if the name and the values alone do not tell."""
    usual = _usual(name, texts)
    if name in options.parameters:
        return "parameter"
    if name in options.ignored or is_commit_date(name) or (_NEVER_WORK.fullmatch(name) and usual == "fact"):
        return "private" if usual == "private" else "fact"
    if any(map(is_list_of_figures, texts)) or (_is_statistic(name, texts) and not 2 <= len(texts) <= 20):
        return "measured"
    if _LOAD.fullmatch(name) or (texts and all(names_work(name, text) for text in texts)):
        return "parameter"
    if usual in ("fact", "private"):
        return "parameter" if name in stored else usual if len(texts) < 2 else None
    return "parameter" if not usual and (len(texts) < 2 or all(map(_is_round, texts))) else None


def _usual(name: str, texts: Sequence[str]) -> Role | None:
    """What a column of this name is, unless the file shows otherwise."""
    if is_private(name) or is_fact(name):
        return "private" if is_private(name) else "fact"
    is_alike = texts and _LIKE_A_MEASUREMENT.search(name) and all(map(_NUMBER.fullmatch, texts))
    return "measured" if is_alike or _is_statistic(name, texts) else None


def _is_statistic(name: str, texts: Sequence[str]) -> bool:
    return bool(_STATISTIC.fullmatch(name)) and all(_NUMBER.fullmatch(each) or not each.isalpha() for each in texts)


def _is_round(text: str) -> bool:
    """As numbers are that people choose."""
    return bool(re.fullmatch(r"[1-9][0-9]{0,8}", text)) and (
        int(text) in (1, 2, 4) or not int(text) % 8 or text[-1] == "0"
    )


def _by_course(name: str, texts: Sequence[str], course: _Course) -> Role | None:
    """None if it is unclear."""
    if not (usual := _usual(name, texts)):
        is_text = not all(map(_NUMBER.fullmatch, texts))
        is_repeated = course.recurs and (course.is_swept or course.is_unlike or is_text)
        return (
            "parameter"
            if course.is_steady or course.is_one_time or is_repeated or (is_text and len(texts) < 5)
            else None
        )
    if course.is_unlike and course.recurs and course.is_swept:
        return "parameter"
    if _is_statistic(name, texts):
        return "measured"
    if name in HOST_FIELDS and not (course.is_one_time or course.is_far):  # machines of one kind, which take turns
        return usual
    if course.is_unlike and (course.recurs or course.is_one_time):
        return None
    if usual != "measured":
        return usual
    if not course.changes:  # then it is a setting, such as a time limit
        return "parameter" if course.steps or all(map(str.isdigit, texts)) else usual
    return None if 4 * course.changes <= course.steps else usual


def _course(sheet: Sheet, name: str, points: Sequence[str]) -> _Course:
    own, series = sheet[name], ", ".join(f"trim({sheet[each]})" for each in (*_OF_A_SERIES, *points))
    query = f"""
        SELECT sum(series), sum(steps), sum(changes), sum(returns), sum(at_once), bool_and(times = 1),
               coalesce(bool_or(across > greatest(0.1, 3 * within)), false), coalesce(max(across) > ln(2), false)
        FROM (
            SELECT count(*) - count(changed) AS series, count(changed) AS steps, count(*) FILTER (changed) AS changes,
                   count(*) FILTER (changed AND is_known) AS returns,
                   count(*) FILTER (changed AND same_time) AS at_once, max(moment) - min(moment) + 1 AS times,
                   avg(abs(ln(size / last))) FILTER (changed) AS across, avg(abs(ln(size / last_alike))) AS within
            FROM (
                SELECT {sheet["benchmark"]} AS benchmark, {sheet["metric"]} AS metric, moment,
                       nullif(abs(try_cast(replace({sheet["value"]}, ',', '.') AS DOUBLE)), 0) AS number,
                       CASE WHEN number BETWEEN 1e-100 AND 1e100 THEN number END AS size,
                       {own} <> lag({own}) OVER series AS changed, moment = lag(moment) OVER series AS same_time,
                       lag(size) OVER series AS last, lag(size) OVER alike AS last_alike,
                       row_number() OVER alike > 1 AS is_known
                FROM timed_rows
                WINDOW series AS (PARTITION BY {series} ORDER BY moment, line),
                       alike AS (PARTITION BY {series}, {own} ORDER BY moment, line)
            ) GROUP BY benchmark, metric
        )
    """
    return _Course(*sheet.one(query))
