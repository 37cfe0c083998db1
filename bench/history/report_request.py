"""What a report is asked to cover. The dashboard's package draws it."""

from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, tzinfo

from bench.spec.errors import InputError
from bench.spec.quantities import DEFAULT_MARGIN, parse_price
from storage.records import now

DEFAULT_DAYS = 7


@dataclass(frozen=True)
class ReportRequest:
    """Either days, or two runs, or a choice."""

    __pydantic_config__ = {"extra": "forbid"}  # noqa: RUF012 - as the body of an API request

    since: str | None = None
    until: str | None = None  # that day included
    runs: list[str] | None = None
    margin: str = DEFAULT_MARGIN
    hourly_price: float | None = None  # of every machine, in place of the config's
    metrics: list[str] | None = None  # of two runs: each NAME or NAME=MARGIN
    choice: str | None = None  # the id of its experiment

    def __post_init__(self) -> None:
        others = (self.since, self.until, self.runs, self.hourly_price, self.metrics, self.margin != DEFAULT_MARGIN)
        if self.choice is not None and any(others):
            raise InputError("the report of a choice shows it as it was made. Give only its id.")
        if self.runs is not None and (self.since or self.until):
            raise InputError("a report is of some days, or of two runs. Leave out the one or the other.")
        if self.runs is not None and len(self.runs) != 2:
            raise InputError("runs is a list of the baseline's id and the candidate's.")
        if self.metrics and self.runs is None:
            raise InputError("metrics are chosen only for a report of two runs. Leave them out.")
        if self.hourly_price is not None:
            parse_price("the hourly price", self.hourly_price)

    def days(self, zone: tzinfo) -> tuple[date, date]:
        last = _day(self.until) if self.until else now().astimezone(zone).date()
        first = _day(self.since) if self.since else last - timedelta(days=DEFAULT_DAYS - 1)
        if first > last:
            raise InputError(f"the report would start on {first}, after it ends on {last}. Swap the two.")
        return first, last


def bounds(first: date, last: date, zone: tzinfo) -> tuple[datetime, datetime]:
    """From the start of the one day to the end of the other."""
    return datetime.combine(first, time(), zone), datetime.combine(last + timedelta(days=1), time(), zone)


def _day(text: str) -> date:
    try:
        if 1970 < (day := date.fromisoformat(text)).year < 3000:
            return day
    except (ValueError, TypeError):
        pass
    raise InputError(f"{text!r} is no day. Write it as 2026-03-31.")
