"""Times may be ISO 8601, dates such as `25/03/2026`, `3/25/26 2:00 PM`, `Mar 25, 2026` or `25.03.2026`, Unix times in
seconds to nanoseconds, or a spreadsheet's day numbers.

Nothing is guessed. The column as a whole must show whether the day or the month comes first; with dots, it is the day.
If it has only dates such as `03/04/2026` or `26-03-04`, `import` needs `--date-order`. An abbreviation such as `CET` is
accepted only if it belongs to `--timezone`.
"""

import re
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from dateutil import parser

from bench.spec.errors import InputError

LOCAL = "local"  # the name of the zone of a time that was written without one
_NUMERIC = re.compile(r"(?<![\d:./-])(\d{1,2})([./-]) ?(\d{1,2})\2 ?(\d{4}|\d\d)(?![\d:])")
_YEAR_FIRST = re.compile(r"(\d{4})[/.-](\d{1,2})[/.-](\d{1,2})(?!\d)")
_CLOCK = re.compile(
    r"^(\d{4})-?(\d\d)-?(\d\d),?[ T_-]+(\d{1,2})[:.-](\d\d)(?:[:.-](\d\d))?(?: ?([ap])m)?$", re.IGNORECASE
)
SPREADSHEET_DAYS = (36_526, 73_050)  # 2000 to 2099
_SPREADSHEET_ZERO = datetime(1899, 12, 30)  # noqa: DTZ001 - the wall clock of the file's zone
_UNLIKE = datetime(1904, 1, 1), datetime(1908, 3, 3)  # noqa: DTZ001 - what a text lacks comes from these, and differs


@dataclass
class Dates:
    """Reads the times of one file."""

    zone: tzinfo
    order: str | None = None  # dmy, mdy or ymd
    used_zone: bool = False  # some time had none of its own

    def settle_order(self, texts: Iterable[str]) -> None:
        """From the file as a whole: one 25/03/2026 settles every 03/04/2026."""
        shown: dict[str, str] = {}
        doubt = None
        for text in () if self.order else texts:
            if not _has_year_first(text) and (match := _NUMERIC.search(text)):
                first, second = int(match[1]), int(match[3])
                if match[2] == "-" and len(match[4]) == 2:
                    raise InputError(f"{text!r} may start with the day, month or year. Say which with --date-order.")
                if match[2] == "." and second <= 12:  # no country puts the month first with dots
                    shown.setdefault("dmy", text)
                elif max(first, second) > 12:
                    shown.setdefault("dmy" if first > 12 else "mdy", text)
                elif first != second:
                    doubt = doubt or text
        if len(shown) > 1:
            raise InputError(f"{shown['dmy']!r} has the day first, and {shown['mdy']!r} the month. Use one order.")
        if doubt and not shown:
            raise InputError(f"{doubt!r} may have the day or the month first. Say which with --date-order dmy or mdy.")
        self.order = self.order or next(iter(shown), None)

    def parse(self, given: object) -> datetime:
        """In UTC. A time without a zone keeps its clock, by which its run is known again in any zone."""
        try:
            moment = self._parse(" ".join(str(given).split()))
            if 2000 <= moment.year < 2200:
                if moment.tzinfo:
                    return moment.astimezone(UTC)
                self.used_zone = True
                return moment.replace(tzinfo=timezone(self.zone.utcoffset(moment) or timedelta(), LOCAL))
        except (ValueError, OverflowError, OSError):
            pass
        raise InputError(f"{given!r:.60} is no whole date since 2000. Write it as 2026-03-31 or 2026-03-31T02:00:00Z.")

    def _parse(self, text: str) -> datetime:
        if re.fullmatch(r"\d+([.,]\d+)?(e\+?\d+)?", text, re.IGNORECASE) and not re.fullmatch(
            r"20(\d{6}|\d{10}|\d{12})", text
        ):
            return _counted(float(text.replace(",", ".")))
        text = text if _has_year_first(text) else _NUMERIC.sub(self._in_order, text, 1)
        text = _YEAR_FIRST.sub(lambda m: f"{m[1]}-{m[2]:0>2}-{m[3]:0>2}", text, 1)
        text = _CLOCK.sub(_clock, text)
        try:
            if len(text) >= 8 and "W" not in text and not (text.isdigit() and len(text) > 8):
                return datetime.fromisoformat(text)  # a hundred times as fast
        except ValueError:
            pass
        # The parser reads GMT+2 as POSIX does, two hours behind.
        text = re.sub(r"\b(?:GMT|UTC) ?(?=[+-]\d)", " ", text)
        with warnings.catch_warnings(action="ignore"):
            first, second = (parser.parse(text, default=each, tzinfos=self._named_zone) for each in _UNLIKE)
        if first != second or not re.search(r"\d{4}|[a-z]{3}", text, re.IGNORECASE):
            raise ValueError(text)
        return first

    def _in_order(self, match: re.Match[str]) -> str:
        if self.order == "ymd":
            return f"20{match[1]:0>2}-{match[3]:0>2}-{match[4]}"
        month, day = (match[3], match[1]) if self.order == "dmy" else (match[1], match[3])
        return f"{'20' if len(match[4]) == 2 else ''}{match[4]}-{month:0>2}-{day:0>2}"

    def _named_zone(self, name: str | None, offset: int | None) -> int | None:
        """An abbreviation such as CST means several zones, so it must be that of the one that was given."""
        if offset is not None or name is None:
            return offset
        for month in (1, 7):
            if (moment := datetime(2026, month, 15, tzinfo=self.zone)).tzname() == name:
                return int((moment.utcoffset() or timedelta()).total_seconds())
        raise InputError(f"{name} is not the zone {self.zone}. Name its zone with --timezone, such as Europe/Berlin.")


def _has_year_first(text: str) -> bool:
    """Then what looks like 01.02.03 after it is a time of day."""
    return text.strip()[:4].isdigit()


def _clock(match: re.Match[str]) -> str:
    year, month, day, hour, minute, second, half = match.groups()
    hour = int(hour) % 12 + 12 * (half.lower() == "p") if half and int(hour) <= 12 else int(hour)
    return f"{year}-{month}-{day}T{hour:02}:{minute}:{second or '00'}"


def _counted(number: float) -> datetime:
    """A spreadsheet's days, or seconds since 1970 or a thousandth, a millionth or a billionth of them."""
    if SPREADSHEET_DAYS[0] <= number < SPREADSHEET_DAYS[1]:
        return _SPREADSHEET_ZERO + timedelta(seconds=round(number * 86_400))
    while 1e11 < number < 1e20:
        number /= 1000
    return datetime.fromtimestamp(number, UTC)
