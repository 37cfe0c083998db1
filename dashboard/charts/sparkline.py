"""A trend the size of a word. A page has a hundred, so each is cut from a coloured box: an SVG image takes 2 ms."""

import math
from collections.abc import Sequence
from itertools import pairwise

from markupsafe import Markup

WIDTH, HEIGHT, EDGE = 84, 26, 3  # pixels, as in formatting/style.css
STROKE, RADIUS = 1.5, 2.5
LEAST_RANGE = 0.2  # of the level, so that noise of a percent does not fill the picture

Spot = tuple[float, float]


def sparkline(values: Sequence[float], colour: str, before: float | None = None) -> Markup:
    """The level `before` an alert is dashed, since the step itself may be older than the values."""
    levels = [*values, *([] if before is None else [before])]
    low, high = min(levels), max(levels)
    middle, half = (low + high) / 2, max(high - low, LEAST_RANGE * abs(high)) / 2 or 1
    step = (WIDTH - 2 * EDGE) / max(1, len(values) - 1)

    def y(value: float) -> float:
        return HEIGHT / 2 - (value - middle) / half * (HEIGHT / 2 - EDGE)

    spots = [(WIDTH - EDGE - step * age, y(value)) for age, value in enumerate(reversed(values))]
    half_turn = f"a{RADIUS} {RADIUS} 0 0 1 "
    dot = f"M{spots[0][0] - RADIUS} {spots[0][1]:.1f}{half_turn}{2 * RADIUS} 0{half_turn}{-2 * RADIUS} 0z"
    line = f"M{' '.join([*_left_edge(spots), *_left_edge(spots[::-1])])}z" if spots[1:] else ""
    dashes = "" if before is None else Markup('<i class="before" style="top:{:.1f}px"></i>').format(y(before))
    shape = Markup("""<i style="background:{};clip-path:path('{}')"></i>""").format(colour, dot + line)
    return Markup('<span class="sparkline">{}{}</span>').format(shape, dashes)


def _left_edge(spots: Sequence[Spot]) -> list[str]:
    """Of a stroke through the spots. There and back, that goes round it clockwise, like the dot, so the two merge."""
    corners = []
    for (x0, y0), (x1, y1) in pairwise(spots):
        scale = STROKE / 2 / math.hypot(x1 - x0, y1 - y0)
        dx, dy = scale * (y1 - y0), scale * (x0 - x1)
        corners.append(f"{x0 + dx:.1f},{y0 + dy:.1f} {x1 + dx:.1f},{y1 + dy:.1f}")
    return corners
