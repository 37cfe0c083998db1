"""Draws values over time as HTML that needs no script. Vega takes a browser over a second to start on six charts.

The marks are one SVG picture, placed in percent of its width, so it fits any window. The words and the tooltips are
HTML around and over it, so they take the theme's colours. formatting/style.css has their rules.
"""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from html import escape
from typing import Literal, NamedTuple

from markupsafe import Markup

from dashboard.charts import ticks
from dashboard.charts.style import GREY

HEIGHT, EDGE = 256, 8  # pixels. The edges have room for half of a mark, and of a label of the y axis.
CROWDED = 80  # dots, from which on they are small

Shape = Literal["circle", "diamond", "square", "cross", "triangle"]
_OUTLINES = {  # around the origin
    "diamond": "M0 -5L5 0L0 5L-5 0z",
    "square": "M-4 -4H4V4H-4z",
    "cross": "M-4 -4L4 4M4 -4L-4 4",
    "triangle": "M-4 -3H4L0 4z",
}


class Dot(NamedTuple):
    time: datetime
    value: float | Literal["top", "bottom"]
    colour: str
    tip: str
    link: str = ""
    shape: Shape = "circle"
    is_hollow: bool = False
    interval: tuple[float, float] | None = None
    label: str = ""  # over the plot


class Curve(NamedTuple):
    points: Sequence[tuple[datetime, float]]
    colour: str
    dashes: Sequence[int]


class Area(NamedTuple):
    first: datetime
    last: datetime
    low: float
    high: float
    colour: str


class Rule(NamedTuple):
    """A vertical line. One with a tooltip is dashed, and any other is faint."""

    time: datetime
    colour: str
    tip: str = ""


@dataclass(frozen=True)
class Plot:
    """Its times are those of the viewer's clock, called UTC. It has at least one dot."""

    title: str
    subtitle: str
    x_title: str
    y_title: str
    from_zero: bool
    dots: Sequence[Dot]
    curves: Sequence[Curve] = ()
    areas: Sequence[Area] = ()
    rules: Sequence[Rule] = ()


class _Scales:
    def __init__(self, plot: Plot) -> None:
        first, last = min(dot.time for dot in plot.dots), max(dot.time for dot in plot.dots)
        margin = max((last - first) / 25, timedelta(seconds=1)) if first < last else timedelta(minutes=5)
        self._start, self._span = first - margin, last - first + 2 * margin
        self.times = ticks.of_times(first - margin, last + margin)
        values = [dot.value for dot in plot.dots if not isinstance(dot.value, str)]
        values += (end for dot in plot.dots for end in dot.interval or ())
        values += (end for area in plot.areas for end in (area.low, area.high))
        values += [0] if plot.from_zero or not values else []
        self.numbers = ticks.of_numbers(min(values), max(values))

    def x(self, time: datetime) -> str:
        """In percent of the width."""
        return f"{100 * (time - self._start) / self._span:.2f}"

    def y(self, value: float | Decimal | str) -> str:
        """In pixels from the top."""
        if isinstance(value, str):
            return str(EDGE if value == "top" else HEIGHT - EDGE)
        low, high = self.numbers[0], self.numbers[-1]
        return f"{EDGE + (HEIGHT - 2 * EDGE) * (high - Decimal(value)) / (high - low):.1f}"


def as_html(plot: Plot, *, in_report: bool = False) -> Markup:
    """A report has no links, and holds the SVG itself, which Streamlit would remove from a page."""
    scales = _Scales(plot)
    size = 4.0 if len(plot.dots) < CROWDED else 2.2
    places = [(dot, scales.x(dot.time), scales.y(dot.value)) for dot in plot.dots]
    shapes = _stretched(plot, scales) + "".join(_shape(*each, size) for each in places)
    if in_report:
        image = f"<svg width='100%' height='{HEIGHT}'>{shapes}</svg>"
    else:
        image = f'<img alt="" height="{HEIGHT}" src="{picture(shapes, "100%", HEIGHT)}">'
    over = [_tip(rule.tip, "", f"--x:{scales.x(rule.time)}%", "rule") for rule in plot.rules if rule.tip]
    for dot, x, y in places:
        over.append(_tip(dot.tip, "" if in_report else dot.link, f"--x:{x}%;--y:{y}px", _kind(dot, size)))
        over += [f'<b style="--x:{x}%">{escape(dot.label)}</b>'] if dot.label else []
    numbers = "".join(f"<span>{ticks.number_label(each)}</span>" for each in reversed(scales.numbers))
    times = "".join(f'<span style="--x:{scales.x(time)}%">{label}</span>' for time, label in scales.times)
    return Markup(
        f'<figure class="plot"><figcaption><b>{escape(plot.title)}</b> '
        f'<span class="quiet small">{escape(plot.subtitle)}</span></figcaption> '
        f'<div class="y-title">{escape(plot.y_title)}</div> <div class="y-axis">{numbers}</div> '
        f'<div class="marks">{image}{"".join(over)}</div> '
        f'<div class="x-axis">{times}</div> <div class="x-title">{escape(plot.x_title)}</div></figure>'
    )


def picture(shapes: str, width: int | str, height: int) -> str:
    """SVG shapes as a data URL, since a page's HTML may hold no SVG of its own."""
    svg = f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}'>{shapes}</svg>"
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()


def _stretched(plot: Plot, scales: _Scales) -> str:
    """The marks that widen with the window, while their strokes do not."""
    x, y = scales.x, scales.y

    def stroke(path: str, colour: str, width: float, more: str) -> str:
        return f"<path d='{path}' stroke='{colour}' stroke-width='{width}' vector-effect='non-scaling-stroke' {more}/>"

    def parts() -> Iterator[str]:
        yield stroke("".join(f"M0 {y(each)}H100" for each in scales.numbers), GREY, 1, "opacity='0.25'")
        for area in plot.areas:
            corners = f"M{x(area.first)} {y(area.low)}H{x(area.last)}V{y(area.high)}H{x(area.first)}z"
            yield f"<path d='{corners}' fill='{area.colour}' opacity='0.16'/>"
        for rule in plot.rules:
            width, look = (2, "stroke-dasharray='6 4'") if rule.tip else (1, "opacity='0.35'")
            yield stroke(f"M{x(rule.time)} {EDGE}V{HEIGHT - EDGE}", rule.colour, width, look)
        for colour in dict.fromkeys(dot.colour for dot in plot.dots if dot.interval):
            own = ((dot.time, *dot.interval) for dot in plot.dots if dot.interval and dot.colour == colour)
            yield stroke("".join(f"M{x(at)} {y(low)}V{y(high)}" for at, low, high in own), colour, 1, "opacity='0.6'")
        for curve in plot.curves:
            path = "M" + "L".join(f"{x(time)} {y(value)}" for time, value in curve.points)
            yield stroke(path, curve.colour, 1.8, f"stroke-dasharray='{' '.join(map(str, curve.dashes))}'")

    frame = f"viewBox='0 0 100 {HEIGHT}' preserveAspectRatio='none' fill='none' stroke-linejoin='round'"
    return f"<svg {frame}>{''.join(parts())}</svg>"


def _shape(dot: Dot, x: str, y: str, size: float) -> str:
    paint = f"fill='{'none' if dot.is_hollow else dot.colour}' stroke='{dot.colour}'"
    if dot.shape == "circle":
        more = " stroke-width='1.5'" if dot.is_hollow else ""
        return f"<circle cx='{x}%' cy='{y}' r='{size + dot.is_hollow}' {paint}{more}/>"
    outline = f"<path d='{_OUTLINES[dot.shape]}' {paint} stroke-width='{3 if dot.shape == 'cross' else 1.5}'/>"
    return f"<svg x='{x}%' y='{y}' overflow='visible'>{outline}</svg>"


def _kind(dot: Dot, size: float) -> str:
    """Among many dots, a large target would cover its neighbours."""
    return "fine" if dot.shape == "circle" and size < 3 else "dot"


def _tip(text: str, link: str, place: str, kind: str) -> str:
    # Streamlit's sanitizer drops an attribute that has "-->" or "</style" in it, as an error's text may.
    label = escape(text.replace("<", "<\N{WORD JOINER}").replace(">", "\N{WORD JOINER}>"))
    shared = f'class="{kind}" style="{place}" aria-label="{label}"'
    return f'<a {shared} href="{escape(link)}" tabindex="-1"></a>' if link else f'<i {shared} role="img"></i>'
