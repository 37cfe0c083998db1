"""The plain CSV: a value in each row. Those of one time, benchmark, model, hardware, commit and branch are a run."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import duckdb
import pyarrow

from bench.importers import limits
from bench.importers.numbers import EITHER, decimal_mark, parse_number, without_groups
from bench.importers.results.columns import roles_of
from bench.importers.results.fields import Fields, is_commit_date, is_fact, plain
from bench.importers.results.known import tidy
from bench.importers.results.measurement import Measurement, Reading
from bench.importers.results.metrics import Metrics
from bench.importers.results.sheet import Sheet
from bench.importers.tables import Table, stream_lines
from bench.spec.errors import InputError, at
from storage.connection import quoted
from storage.records import Params, Result, Sample

KEYS = ("metric", "value")
MAX_COLUMNS = 100
MAX_TIMES = 250_000
MAX_ROWS_AT_ONCE = 200_000  # of one time, which are held in memory
TIME = ("timestamp", "started_at", "datetime", "date", "time")
UNIT = ("unit", "units", "uom", "unit_of_measure", "value_unit", "metric_unit")
OF_A_RUN = ("benchmark", "model", "hardware", "commit", "branch")
_NUMBERS = ("value", "ci_low", "ci_high", "n")


def from_csv(path: Path, reading: Reading) -> Iterator[Measurement]:
    """Each row has one value. Rows with the same time, benchmark, model, hardware, commit and branch are one run. The
    suite is `imported`, and every metric is judged as a timing.

    A repeated row counts once; one with another value at the same time is a second run. A last row that was cut off is
    skipped, with a note.
    """
    # Runs come in the order of their times. The scratch files go beside the file.
    table = Table(stream_lines(path), KEYS, every=True)
    limits.check_columns(sum(map(bool, table.header)), MAX_COLUMNS)
    try:
        with closing(Sheet(table, path.parent)) as sheet:
            if cut := _cut_line(sheet, path):
                sheet.leave_out(cut)
                reading.notes.append(f"Line {cut} seems cut off, and was left out. If it is whole, add a line break.")
            if sheet.one("FROM rows"):
                yield from _Runs(sheet, table.delimiter, reading).read()
    except (duckdb.OutOfMemoryException, duckdb.IOException, OSError) as error:
        raise InputError(f"there is too little room to sort it ({error!s:.200}). Split it, or set TMPDIR.") from None


def _cut_line(sheet: Sheet, path: Path) -> int | None:
    """The last line, if its writer stopped in the middle of it."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 8))
        is_ended = file.read().rstrip(b"\0\x1a \t").endswith((b"\n", b"\r"))
    name = sheet.names[-1]
    end, metric = f"trim({sheet[name]})", sheet["metric"]
    if is_ended or not (last := sheet.one(f"SELECT line, width, {end}, {metric} FROM rows ORDER BY line DESC")):
        return None
    line, width, text, own = last[0], last[1], quoted(last[2]), f"FILTER ({metric} = {quoted(last[3])})"
    if name in _NUMBERS[:3] and (digits := re.fullmatch(r"([0-9]{0,20})[.,]?", last[2])):  # 12 after such as 125.38
        longer = rf"regexp_matches({end}, '^\d{{{len(digits[1]) + 1},}}[.,]')"
        is_start = f"count(*) {own} > 1 AND bool_and({longer}) {own}"
    elif name in (*_NUMBERS, *UNIT, "better") or is_fact(name):
        is_start = "false"
    else:  # 1 where other rows have 16, and none has 1
        is_start = f"bool_and({end} <> {text}) AND count(*) FILTER (starts_with({end}, {text})) > 1"
    (is_cut,) = sheet.one(f"SELECT min(width) > {width} OR {is_start} FROM rows WHERE line < {line}")
    return int(line) if is_cut else None


class _Runs:
    def __init__(self, sheet: Sheet, delimiter: str, reading: Reading) -> None:
        self._sheet, self._reading, names = sheet, reading, sheet.names
        is_split = {"date", "time"} <= {*names} and "timestamp" not in names
        times = ["date", "time"] if is_split else [name for name in TIME if name in names][:1]
        unit = next((name for name in UNIT if name in names), "unit")
        self._moments = self._read_times(times)
        self._metrics = Metrics(sheet, unit, reading)
        others = [name for name in names if name not in (*times, *OF_A_RUN, *_NUMBERS, "metric", unit, "better")]
        roles = roles_of(sheet, others, reading.options, self._metrics.stored_parameters)
        self._swept, self._noted, self._measured = (
            [name for name in others if roles[name] == role] for role in ("parameter", "fact", "measured")
        )
        if unit in self._metrics.stored_parameters and not self._metrics.converts:  # as earlier releases took `units`
            self._swept.append(unit)
        self._not_swept = [name for name in (unit, *others) if name not in self._swept]
        for name in self._noted:
            if is_commit_date(name) and name not in reading.options.ignored:
                reading.dates.settle_order(sheet.texts(name, MAX_TIMES))
        self._check_short_rows()
        self._mark = self._decimal_mark(delimiter)
        self._has_commas = self._mark == "," or delimiter == ";"
        self._point = lru_cache(maxsize=10_000)(self._read_point)
        self._bounds = [name for name in _NUMBERS[1:] if name in names]
        self._columns = [("metric", unit, "value"), OF_A_RUN, self._swept, self._bounds, self._noted, self._measured]

    def _read_times(self, times: Sequence[str]) -> list[datetime]:
        """The different times in order. Makes the view `timed_rows`, whose `moment` is a place among them."""
        sheet, reading = self._sheet, self._reading
        day, clock = (sheet[name] for name in [*times, "", ""][:2])
        found = list(sheet.query(f"SELECT {day}, {clock}, min(line) FROM rows GROUP BY ALL LIMIT {MAX_TIMES + 1}"))
        limits.check_count(len(found), MAX_TIMES, "different times")
        found.sort(key=itemgetter(2))
        reading.dates.settle_order(text for text, _, _ in found)
        read = []
        for text, more, line in found:
            with at(f"line {line}"):
                if times and not text.strip() and not reading.options.date:
                    raise InputError("it has no timestamp. Fill it in, or remove the row.")
                read.append(reading.when(f"{text} {more}".strip()))
        # By their text: the hour that summer time skips is the same instant as the next, but not the same time.
        moments = sorted({each.isoformat(): each for each in read}.values())
        places = {each.isoformat(): place for place, each in enumerate(moments)}
        columns = [
            [each[0] for each in found],
            [each[1] for each in found],
            [places[each.isoformat()] for each in read],
        ]
        sheet.db.from_arrow(pyarrow.table(columns, ["day", "clock", "moment"])).create("times")
        sheet.db.execute(f"CREATE VIEW timed_rows AS FROM rows JOIN times ON day = {day} AND clock = {clock}")
        (most,) = sheet.one("SELECT count(*) AS n FROM timed_rows GROUP BY moment ORDER BY n DESC")
        limits.check_count(most, MAX_ROWS_AT_ONCE, "rows of one time")
        return moments

    def _check_short_rows(self) -> None:
        """A row that was cut off, with others written after it, would start a series of its own."""
        sheet = self._sheet
        for name in sorted(self._swept, key=sheet.place)[-1:]:
            query = f"SELECT count(*), min(line), min(width) FROM rows WHERE {sheet[name]} = ''"
            (count, line, width), (rows,) = sheet.one(query), sheet.one("SELECT count(*) FROM rows")
            if count == 1 and rows > 2 and width <= sheet.place(name):
                raise InputError(f"line {line} ends before its {name}, unlike the others. Complete it, or remove it.")

    def _decimal_mark(self, delimiter: str) -> str:
        """The values show it. If they have no mark at all, the parameters may."""
        sheet, given = self._sheet, self._reading.options.decimal
        (has_dotted_dates,) = sheet.one(r"SELECT bool_or(regexp_matches(day, '^\d+\. ?\d+\. ?\d{2}')) FROM times")
        for names, form in ((_NUMBERS[:3], ".*[.,].*"), (self._swept, EITHER.pattern + r"|\d+,\d\d?")):
            columns = [sheet[name] for name in names if name in sheet.names]
            queries = [f"SELECT {each} FROM rows WHERE regexp_full_match(trim({each}), '{form}')" for each in columns]
            if not any(map(sheet.one, queries)):
                continue
            # 1.234 beside 987, among the rows of one metric
            beside = " OR ".join(
                rf"bool_or(regexp_full_match({each}, '\d\d\d')) AND bool_or(contains({each}, '.'))" for each in columns
            )
            may_group = has_dotted_dates or sheet.one(f"SELECT 1 FROM rows GROUP BY {sheet['metric']} HAVING {beside}")
            texts = (text for query in queries for (text,) in sheet.query(query))
            return decimal_mark(texts, delimiter, given, may_group=bool(may_group))
        return given or "."

    def read(self) -> Iterator[Measurement]:
        cells = ", ".join(self._sheet[name] for names in self._columns for name in names)
        rows = self._sheet.query(f"SELECT moment, line, {cells} FROM timed_rows ORDER BY moment, line")
        for moment, of_one_time in groupby(rows, itemgetter(0)):
            yield from self._runs_at(self._moments[moment], of_one_time)

    def _runs_at(self, moment: datetime, rows: Iterable[tuple[Any, ...]]) -> list[Measurement]:
        """A row whose series has another value already is of a further run. A row that is there twice counts once."""
        runs: dict[tuple[str, ...], list[Measurement]] = defaultdict(list)
        seen: dict[tuple[object, ...], dict[float | None, None]] = defaultdict(dict)
        swept = 5 + len(OF_A_RUN)
        rest = swept + len(self._swept)
        for row in rows:
            try:
                about, (params, point) = _tidied(row[5:swept]), self._point(row[swept:rest])
                benchmark, metric, scale = self._metrics.of_row(row[5], row[2], row[3])
                value = self._number(row[4], scale)
                if value in (values := seen[about, metric, point]):
                    continue
                if len(values) == len(alike := runs[about]):
                    alike.append(self._run(moment, benchmark, about))
                run, values[value] = alike[len(values)], None
                result = Result(metric, value, n=None, params=params)
                run.results.append(self._completed(run, result, row[rest:], scale) if row[rest:] else result)
            except InputError as error:
                raise InputError(f"line {row[1]}: {error}") from None
        return [run for alike in runs.values() for run in alike]

    def _run(self, moment: datetime, benchmark: str, about: Sequence[str]) -> Measurement:
        _, model, hardware, commit, branch = about
        fields = Fields({"model": model} if model else {}, measured=self._not_swept)
        return Measurement(
            moment, fields, [], benchmark, hardware, commit, branch, units=self._metrics.units[benchmark]
        )

    def _completed(self, run: Measurement, result: Result, texts: Sequence[str], scale: float) -> Result:
        """With its interval. The row's facts and further measurements go to the run."""
        cells = dict(zip((*self._bounds, *self._noted, *self._measured), texts, strict=True))
        run.fields.facts.update((name, cells[name].strip()) for name in self._noted if cells[name].strip())
        for name in self._measured:
            with suppress(InputError):  # such as a list
                if (number := parse_number(cells[name], self._mark)) is not None:
                    run.samples.append(Sample(result.metric, "", f"{result.metric} {name}", number, result.params))
        if (n := self._number(cells.get("n", ""), 1)) is not None and not (n.is_integer() and 0 <= n < 2**31):
            raise InputError(f"n counts samples, and cannot be {n:g}. If it is a setting, rename the column.")
        low, high = (self._number(cells.get(name, ""), scale) for name in ("ci_low", "ci_high"))
        return Result(result.metric, result.value, low, high, None if n is None else int(n), result.params)

    def _number(self, text: str, scale: float) -> float | None:
        value = parse_number(text, self._mark) if text else None
        return value if value is None or scale == 1 else parse_number(f"{value * scale:.15g}")

    def _read_point(self, texts: tuple[str, ...]) -> tuple[Params, str]:
        """Also as text, which is one for all spellings."""
        params: Params = {}
        for name, text in sorted(zip(self._swept, _tidied(texts), strict=True)):
            if name == "params" and re.fullmatch(r"\{.*\}", text):  # as the view `results` has them
                try:
                    given = json.loads(text, parse_constant=str)
                    params |= {key: each if isinstance(each, int | float) else str(each) for key, each in given.items()}
                except ValueError:
                    params[name] = text
            elif text := without_groups(text, self._mark):
                is_decimal = self._has_commas and re.fullmatch(r"-?\d+,\d+", text)
                params[name] = plain(text.replace(",", ".") if is_decimal else text)
        return params, json.dumps(params)


@lru_cache(maxsize=1000)
def _tidied(texts: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(tidy, texts))
