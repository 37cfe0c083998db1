"""Traces: when each request came, with its lengths (Mooncake, Azure, BurstGPT) or with its body (a log of requests).

Every row's time and lengths are checked. Only the earliest rows are kept, as many as the run will send.
"""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from itertools import accumulate, chain, islice
from math import inf
from operator import itemgetter, mul
from pathlib import Path
from typing import Any

from bench.importers import limits
from bench.importers.dates import SPREADSHEET_DAYS
from bench.importers.requests import REQUEST_COLUMNS, request_in
from bench.importers.tables import NoColumnError, Row
from bench.importers.trace_cells import Times, tokens_in, usual_tokens
from bench.importers.trace_rows import Cells, TraceRow, trace_rows
from bench.spec.common import MAX_REQUESTS
from bench.spec.display import MAX_NAMED, count, first_few
from bench.spec.errors import InputError, at
from bench.spec.job import NOTES, PLACE

BATCH_ROWS = 64  # many more would not fit in the CPU's cache
BLOCK_TOKENS = 512  # Mooncake's
MAX_KEPT_CHARACTERS = limits.MAX_BYTES // 2

NAMES = ("timestamp", "time", "arrival", "arrival_time", "arrived_at", "offset", "start_time", "at")
SECONDS_IN = {"s": 1.0, "sec": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_UNITS = {
    form.format(name, unit): seconds
    for name in NAMES
    for unit, seconds in SECONDS_IN.items()
    for form in ("{}_{}", "{}_({})")
}
OTHER_NAMES = ("@timestamp", "ts", "created_at", "created", "datetime")  # which take no unit
_TIME = (*_UNITS, *NAMES, *OTHER_NAMES)
PROMPT = (
    "input_length",
    "contexttokens",
    "request_tokens",
    "prompt_tokens",
    "input_tokens",
    "context_tokens",
    "num_prefill_tokens",
)
OUTPUT = (
    "output_length",
    "generatedtokens",
    "response_tokens",
    "output_tokens",
    "completion_tokens",
    "generated_tokens",
    "num_decode_tokens",
)
_NEEDED = "input_length and output_length, or a request's messages or prompt"
_FIRST_EPOCH_SECOND = 1e9  # in 2001. A smaller time counts from the trace's start.


@dataclass(frozen=True)
class _Columns:
    time: str
    prompt: str = ""  # this and the next are empty in a log of requests
    output: str = ""

    @property
    def is_like_mooncake(self) -> bool:
        return (self.time, self.prompt) == ("timestamp", "input_length")


@dataclass
class _Earliest:
    """The earliest rows, within limits on their number and size."""

    most: int
    rows: list[tuple[float, str, Any, int]] = field(default_factory=list)  # time, place, compact form, size
    latest: float = inf  # no row from this time on will be kept
    size: int = 0

    def add(self, time: float, place: str, compact: Any) -> None:
        size = len(compact) if isinstance(compact, str) else 0
        self.rows.append((time, place, compact, size))
        self.size += size
        if len(self.rows) > 1.5 * self.most or self.size > 1.5 * MAX_KEPT_CHARACTERS:
            self.trim()

    def trim(self) -> None:
        self.rows.sort(key=itemgetter(0))
        sizes = [size for size in accumulate(row[3] for row in self.rows[: self.most]) if size <= MAX_KEPT_CHARACTERS]
        if len(sizes) < len(self.rows):
            self.latest = self.rows[len(sizes)][0]
            self.rows, self.size = self.rows[: len(sizes)], sizes[-1]


def read_trace(path: Path, seconds: float = inf, most: int = MAX_REQUESTS) -> list[dict[str, Any]]:
    """Each row has an arrival time, and either two lengths or a whole request. Rows may be in any order. Every row's
    time and lengths are checked before any load is sent.

    A time is a date with its time of day, or a number. A number's unit comes from the column's name, as in
    `timestamp_ms`. Without one, a Unix time shows its unit by its size, a `timestamp` beside `input_length` is in
    milliseconds, as Mooncake's, and any other is in seconds.

    A row of lengths gets a synthetic prompt of that many tokens. A length of 0 stands for a failed request, which is
    not sent. Other columns, such as BurstGPT's model, are not used.
    """
    # Returns at most `most` requests of the trace's first `seconds`, in the order of their times. Each has its PLACE,
    # and `at_s` from the first. The first also has the file's NOTES.
    with at(str(path)):
        try:
            file = trace_rows(path, (*PROMPT, *REQUEST_COLUMNS, "timestamp"), REQUEST_COLUMNS)
        except NoColumnError:
            raise InputError(
                f"the file names none of a trace's columns. Each row needs a timestamp, and {_NEEDED}."
            ) from None
        if not (first := file.first):
            raise InputError("the file has no rows.")
        columns, times, earliest = _columns(*first[:2]), Times(), _Earliest(most)
        (start,), _ = _read([first], columns, times, file.delimiter)
        unit = 1.0 if times.are_dates else _unit(columns, start)
        unread = chain([first], file.rest(list(filter(None, astuple(columns)))))
        end = inf  # no row after `end` will be replayed
        total, failed, first_failed = 0, 0, list[str]()
        while batch := list(islice(unread, BATCH_ROWS)):
            found, are_sent = _read(batch, columns, times, file.delimiter)
            total += sum(are_sent)
            for (place, _, compact), time, is_sent in zip(batch, found, are_sent, strict=True):
                if not is_sent:
                    failed += 1
                    first_failed += [place] if failed <= MAX_NAMED else []
                elif time <= end and time < earliest.latest:
                    earliest.add(time, place, compact)
                    end = min(end, time + seconds / unit)
        if not total:
            raise InputError("every row has a length of 0, which stands for a request that failed.")
        earliest.trim()
        start = earliest.rows[0][0]
        requests: list[dict[str, Any]] = []
        for time, place, compact, _ in earliest.rows:
            if (at_s := round((time - start) * unit, 6)) >= seconds:
                break
            row = Row(place, file.expand(compact), file.delimiter)
            if not columns.prompt and not (isinstance(compact, str) and limits.is_small_json(compact)):
                limits.check_json_value(row.cells, place)
            request = _request(len(requests) + 1, row, columns)
            requests.append(request | {"at_s": at_s, PLACE: place})
        if _settle_blocks(requests) != BLOCK_TOKENS and columns.is_like_mooncake and start < _FIRST_EPOCH_SECOND:
            _require_whole(earliest.rows)
    is_cut_by_time = len(requests) < total and (earliest.latest - start) * unit >= seconds
    requests[0][NOTES] = {"requests": total, "failed": _failed(failed, first_failed), "is_cut_by_time": is_cut_by_time}
    return requests


def _read(
    batch: Sequence[TraceRow], columns: _Columns, times: Times, delimiter: str
) -> tuple[Sequence[float], Sequence[bool]]:
    """Each row's time, and whether it is sent. A length of 0 stands for a request that failed."""

    def column(name: str) -> list[Any]:
        return [cells.get(name) for _, cells, _ in batch]

    found = None if times.are_dates is None else times.usual(column(columns.time), delimiter)
    if found and not columns.prompt:
        return found, [True] * len(batch)
    if (
        found
        and (prompts := usual_tokens(column(columns.prompt)))
        and (outputs := usual_tokens(column(columns.output)))
    ):
        return found, list(map(bool, map(mul, prompts, outputs)))
    found, are_sent = [], []
    for place, cells, _ in batch:
        try:
            found.append(times.read(cells.get(columns.time), columns.time, delimiter))
            are_sent.append(not columns.prompt or all(_lengths(cells, columns, delimiter)))
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
    return found, are_sent


def _failed(failed: int, places: list[str]) -> str:
    return f"{count(failed, 'row')} ({first_few(places, failed)})" if failed else ""


def _columns(place: str, cells: Cells) -> _Columns:
    time, prompt, output = (next((name for name in names if name in cells), "") for names in (_TIME, PROMPT, OUTPUT))
    has = f"It has: {first_few(list(cells))}."
    if not time:
        raise InputError(f"{place} has no timestamp. {has} Give requests without times as prompts, not as a trace.")
    filled = {name: str(cells[name]) for name in REQUEST_COLUMNS if cells.get(name)}
    # Beside lengths, a column such as request or conversation may hold a mere id.
    has_body = any(
        name in ("prompt", "question", "text") or text.startswith(("[", "{")) for name, text in filled.items()
    )
    if has_body or (filled and not (prompt and output)):
        return _Columns(time)
    if not prompt or not output:
        raise InputError(f"{place} needs {_NEEDED}. {has}")
    return _Columns(time, prompt, output)


def _lengths(cells: Cells, columns: _Columns, delimiter: str) -> tuple[int, int]:
    return (
        tokens_in(cells.get(columns.prompt), columns.prompt, delimiter),
        tokens_in(cells.get(columns.output), columns.output, delimiter),
    )


def _request(number: int, row: Row, columns: _Columns) -> dict[str, Any]:
    if not columns.prompt:
        cells = {name: value for name, value in row.cells.items() if name != columns.time}
        return request_in(number, Row(row.place, cells, row.delimiter))
    prompt, output = _lengths(row.cells, columns, row.delimiter)
    return {"prompt_tokens": prompt, "output_tokens": output} | _blocks(row)


def _blocks(row: Row) -> dict[str, str]:
    """The ids are joined into one text, which takes a tenth of a list's memory."""
    ids = row.cells.get("hash_ids") or []
    if isinstance(ids, str):  # in a table
        ids = ids.strip().strip("[]").replace(",", " ").split()
    kinds = set(map(type, ids)) if isinstance(ids, list) else {type(ids)}
    if float in kinds and isinstance(ids, list):  # as a spreadsheet or pandas writes whole numbers
        ids = [int(each) if isinstance(each, float) and each.is_integer() else each for each in ids]
        kinds = set(map(type, ids))
    text = " ".join(map(str, ids)) if isinstance(ids, list) and kinds <= {int, str} else None
    if text is None or (str in kinds and len(text.split()) != len(ids)):
        raise InputError(f"{row.place}: hash_ids must be a list of ids, such as [0, 1, 2]; got {ids!r:.60}.")
    return {"blocks": text} if text else {}


def _settle_blocks(requests: Sequence[dict[str, Any]]) -> int | None:
    """Gives the blocks their size: 512 tokens, or the largest power of two that leaves room for every row's ids."""
    size, with_blocks = BLOCK_TOKENS, [request for request in requests if "blocks" in request]
    for request in with_blocks:
        while size and size * request["blocks"].count(" ") >= request["prompt_tokens"]:
            size //= 2
        if not size:
            raise InputError(f"{request[PLACE]} has more hash_ids than its prompt has tokens.")
    for request in with_blocks:
        request["block_tokens"] = size
    return size if with_blocks else None


def _unit(columns: _Columns, start: float) -> float:
    """The seconds in one unit of times that are numbers."""
    if columns.time in _UNITS:
        return _UNITS[columns.time]
    if start >= _FIRST_EPOCH_SECOND:
        return next((unit for unit in (1.0, 1e-3, 1e-6) if start * unit < 100 * _FIRST_EPOCH_SECOND), 1e-9)
    if columns.prompt == "contexttokens" and SPREADSHEET_DAYS[0] <= start < SPREADSHEET_DAYS[1]:
        return 86_400.0  # Azure's dates, as a spreadsheet counts them
    return 1e-3 if columns.is_like_mooncake else 1.0


def _require_whole(rows: Sequence[tuple[float, str, Any, int]]) -> None:
    """Other tools use Mooncake's names for times in seconds."""
    for time, place, _, _ in rows:
        if time % 1:
            raise InputError(
                f"{place}: a timestamp beside input_length is in whole milliseconds, as Mooncake's are, but {time:g} "
                "looks like seconds. Name the column timestamp_s or timestamp_ms."
            )
