"""Picks the two figures that the picture and the sentence are about, from what their metrics declare."""

from collections.abc import Collection, Sequence

from bench.experiments.choose.finding import Figure
from bench.spec.suite import Metric


def pick_axes(results: Sequence[Sequence[Figure]], metrics: Sequence[Metric], chosen: Collection[str]) -> list[int]:
    """The places of a speed and a quality in each option's `results`. If one is lacking, another stands in."""
    figures, order = results[0], [*chosen]
    known = [sum(own[place].value is not None for own in results) for place in range(len(figures))]
    names = [(each.benchmark, each.metric) for each in figures]

    def rank(place: int) -> tuple[object, ...]:
        figure, metric = figures[place], metrics[place]
        is_speed, is_capacity = figure.kind == "speed", metric.guard == "capacity"
        return (
            order.index(metric.name) if metric.name in order else len(order),
            known[place] < 2,
            is_speed and not is_capacity,
            is_capacity and metric.unit != "tokens/s",  # which means the same whatever the load is counted in
            is_speed and not metric.needs_any,  # goodput is there only if the user has set limits
            is_speed and metric.better != "higher",
            not is_speed and metric.judge != "rate",
            names.index(names[place]),
            -known[place],
            -place,  # the heaviest load
        )

    ranked = sorted(range(len(figures)), key=rank)
    speeds, qualities = ([place for place in ranked if figures[place].kind == kind] for kind in ("speed", "quality"))
    first = next(iter([*speeds, *qualities, *ranked]), None)
    if first is None:
        return []
    # Without a quality, the second is what users wait for at the same load.
    speeds.sort(key=lambda place: (figures[place].better != "lower", figures[place].at != figures[first].at))
    # Without a speed, a second benchmark says more than a second figure of the first. Chosen metrics still lead.
    if not speeds:
        qualities.sort(key=lambda place: (rank(place)[:2], figures[place].benchmark == figures[first].benchmark))
    others = [place for place in (*qualities, *speeds) if names[place] != names[first]]
    return [first, *others[:1]]
