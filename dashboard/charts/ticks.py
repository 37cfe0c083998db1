"""Round numbers and round times for the axes of a plot, with their labels."""

from datetime import UTC, datetime, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import count

MAX_STEPS = 6  # along an axis, so that the labels fit on a phone
_FIXED_STEPS = [
    *((timedelta(seconds=n), "%b %d\n%H:%M:%S") for n in (1, 2, 5, 10, 15, 30)),
    *((timedelta(minutes=n), "%b %d\n%H:%M") for n in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *((timedelta(days=n), "%b %d") for n in (1, 2, 4, 7, 14)),
]
_A_MONDAY = datetime(2001, 1, 1, tzinfo=UTC)
_MONTH = timedelta(days=30.4)


def of_numbers(low: float, high: float) -> list[Decimal]:
    """At even steps, from at most `low` to at least `high`. Decimals, so that a label has no rounding error."""
    least, most = Decimal(f"{low:.12g}"), Decimal(f"{high:.12g}")
    if least == most:
        least, most = (least - abs(least) / 20, most + abs(most) / 20) if least else (least, Decimal(1))
    steps = (Decimal(n).scaleb(power) for power in count((most - least).adjusted() - 1) for n in (1, 2, 5))
    while True:
        step = next(steps)
        first, last = (least / step).to_integral(ROUND_FLOOR), (most / step).to_integral(ROUND_CEILING)
        if last - first <= MAX_STEPS:
            return [n * step for n in range(int(first), int(last) + 1)]


def number_label(tick: Decimal) -> str:
    short = tick.normalize()
    return f"{short:,f}" if not tick or -3 <= tick.adjusted() < 12 else f"{short:e}"


def of_times(first: datetime, last: datetime) -> list[tuple[datetime, str]]:
    """Those between two times in UTC. A label may have two lines."""
    least = (last - first) / MAX_STEPS
    for step, pattern in _FIXED_STEPS:
        if step >= least:
            steps = range(-((_A_MONDAY - first) // step), (last - _A_MONDAY) // step + 1)
            return [(moment := _A_MONDAY + n * step, f"{moment:{pattern}}") for n in steps]
    months = next(n for n in count(1) if n * _MONTH >= least and (12 % n == 0 or n % 12 == 0))
    wanted = (n for n in range(12 * first.year, 12 * last.year + 12) if n % months == 0)
    starts = (datetime(n // 12, n % 12 + 1, 1, tzinfo=UTC) for n in wanted)
    return [(each, each.strftime("%b\n%Y")) for each in starts if first <= each <= last]
