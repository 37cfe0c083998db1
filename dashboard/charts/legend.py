"""The legends of a trend. They are HTML, which wraps in a narrow window, where a chart's own legend is cut off."""

from collections.abc import Iterable, Sequence

from markupsafe import Markup

from bench.regressions.judge import counts
from bench.spec.suite import Metric
from dashboard.charts.plot import picture
from dashboard.charts.style import DASHES, GREEN, GREY, PALETTE, VERMILION
from dashboard.charts.trend import changes_in_view, marks_in_view, rule_colour
from dashboard.data.trends import MAX_POINTS, Line, Mark, bands
from dashboard.formatting import markup

_DOT = f"<circle cx='11' cy='8' r='3.5' fill='{GREY}'/>"
_RULES = {VERMILION: "open alert", GREY: "closed alert", GREEN: "improvement"}


def of_lines(lines: Sequence[Line]) -> Markup:
    return _legend((_stroke("M0 8H22", PALETTE[line.style[0]], DASHES[line.style[1]]), line.label) for line in lines)


def of_marks(lines: Sequence[Line], metric: Metric, marks: Sequence[Mark]) -> Markup:
    """Only those that the lines' charts have."""
    points = [point for line in lines for point in line.points]
    rules = {rule_colour(line, alert) for line, alert in changes_in_view(lines)}
    known = [
        (True, _DOT, "a run; click to open it"),
        (any(p.ci_low is not None for p in points), _stroke("M11 0V16", GREY), "95% interval within the run"),
        (any(bands(line, metric) for line in lines), _fill("M1 2H21V14H1z", opacity=0.3), "usual spread between runs"),
        (
            not all(counts(point, metric) for point in points),
            f"<circle cx='11' cy='8' r='3.5' fill='none' stroke='{GREY}' stroke-width='1.5'/>",
            "disturbed",
        ),
        (any(point.is_confirmation for point in points), _fill("M11 3L16 8L11 13L6 8z"), "confirmation run"),
        (any(line.failures for line in lines), _stroke("M7 4L15 12M15 4L7 12", VERMILION), "failed run"),
        (any(line.excluded for line in lines), _fill("M7 4H15V12H7z"), "excluded run"),
        (bool(marks_in_view(lines, marks)), _fill("M6 4H16L11 13z"), "software or a setting changed"),
        *((colour in rules, _stroke("M11 0V16", colour, (6, 4)), name) for colour, name in _RULES.items()),
        (any(len(line.points) > MAX_POINTS for line in lines), "", "Long lines show each stretch's highs and lows."),
    ]
    return _legend((shape, name) for is_there, shape, name in known if is_there)


def _stroke(path: str, colour: str, dashes: Sequence[int] = (1, 0)) -> str:
    return f"<path d='{path}' stroke='{colour}' stroke-width='2.5' stroke-dasharray='{' '.join(map(str, dashes))}'/>"


def _fill(path: str, opacity: float = 1) -> str:
    return f"<path d='{path}' fill='{GREY}' opacity='{opacity}'/>"


def _legend(items: Iterable[tuple[str, str]]) -> Markup:
    item = Markup('<span><img alt="" src="{}">{}</span>')
    drawn = (item.format(picture(shape, 22, 16), name) for shape, name in items)
    return Markup('<div class="legend small">{}</div>').format(markup.joined(drawn, " "))
