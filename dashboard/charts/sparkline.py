"""A trend the size of a word. Hundreds of them share a page, so each is a bare image and no Altair chart."""

from base64 import b64encode
from collections.abc import Sequence

from dashboard.charts.style import GREY

WIDTH, HEIGHT, EDGE = 84, 26, 3
LEAST_RANGE = 0.2  # of the level, so that noise of a percent does not fill the picture


def sparkline(values: Sequence[float], colour: str, before: float | None = None) -> str:
    """As a data URL. The level `before` an alert is dashed, since the step itself may be older than the values."""
    levels = [*values, *([] if before is None else [before])]
    low, high = min(levels), max(levels)
    middle, half = (low + high) / 2, max(high - low, LEAST_RANGE * abs(high)) / 2 or 1
    step = (WIDTH - 2 * EDGE) / max(1, len(values) - 1)

    def y(value: float) -> float:
        return HEIGHT / 2 - (value - middle) / half * (HEIGHT / 2 - EDGE)

    spots = [(WIDTH - EDGE - step * age, y(value)) for age, value in enumerate(reversed(values))]
    path = " ".join(f"{x:.0f},{y:.1f}" for x, y in spots)
    shapes = (
        f"<polyline points='{path}' fill='none' stroke='{colour}' stroke-width='1.5'/>"
        f"<circle cx='{spots[0][0]}' cy='{spots[0][1]:.1f}' r='2.5' fill='{colour}'/>"
    )
    if before is not None:
        shapes += f"<path d='M{EDGE} {y(before):.1f}H{WIDTH - EDGE}' stroke='{GREY}' stroke-dasharray='3 3'/>"
    return picture(shapes, WIDTH, HEIGHT)


def picture(shapes: str, width: int | str, height: int) -> str:
    """SVG shapes as a data URL, since a page's HTML may hold no SVG of its own."""
    svg = f"<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}'>{shapes}</svg>"
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
