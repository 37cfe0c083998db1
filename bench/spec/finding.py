"""A run's finding: the sentence with which its page and its output in the terminal open.

It is made from what was stored, so imported, pruned and older runs have one too.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bench.spec.display import point_label
from bench.spec.figures import amount, bounds
from bench.spec.suite import Metric, Suite
from storage.records import Params

MOST_FIGURES = 3  # in a sentence
NOTHING_KNOWN = "The run has no figure with a value."


class Figure(Protocol):
    """A result, as a suite yields it or as a Client returns it."""

    @property
    def metric(self) -> str: ...
    @property
    def value(self) -> float | None: ...
    @property
    def ci_low(self) -> float | None: ...
    @property
    def ci_high(self) -> float | None: ...
    @property
    def params(self) -> Params: ...


@dataclass(frozen=True)
class Results:
    """A run's results, as `Suite.finding` gets them."""

    every: Sequence[Figure]
    metric: Callable[[str, Params], Metric]  # the declaration of a name, at a point

    def known(self, metric: str) -> list[Figure]:
        """The metric's results that have a value."""
        return [each for each in self.every if each.metric == metric and each.value is not None]

    def at(self, metric: str, params: Params) -> Figure | None:
        """The metric's result at that point, if it has a value."""
        return next((each for each in self.known(metric) if each.params == params), None)

    def headlines(self) -> list[Figure]:
        """The headline results that have a value. If there are none, all results that have one."""
        known = [each for each in self.every if each.value is not None]
        return [each for each in known if self.metric(each.metric, each.params).headline] or known

    def words(self, figure: Figure) -> str:
        """Such as "31.4 ms (95% interval 30.7 to 37.7)"."""
        metric = self.metric(figure.metric, figure.params)
        within = bounds(figure.ci_low, figure.ci_high, metric)
        return f"{amount(figure.value, metric)} ({f'95% interval {within}' if within else 'no interval'})"

    def listed(self, figures: Sequence[Figure]) -> str:
        """Such as "speed is 5 (no interval), and latency is 7 (no interval)"."""
        labels = (self.metric(each.metric, each.params).label for each in figures)
        names = (label[:1].lower() + label[1:] if label[1:2].islower() else label for label in labels)
        *first, last = (f"{name} is {self.words(each)}" for name, each in zip(names, figures, strict=True))
        return ", ".join([*first, f"and {last}"]) if first else last


def value_of(figure: Figure) -> float:
    """The key for sorting figures that have a value."""
    return figure.value or 0.0


def point(params: Params) -> str:
    """A point in words, with a whole number as such."""
    return point_label({name: f"{each:g}" if isinstance(each, float) else each for name, each in params.items()})


def where(figure: Figure) -> str:
    return f" at {point(figure.params)}" if figure.params else ""


def finding(suite: Suite[Any] | None, results: Results, conclusions: Sequence[str]) -> tuple[str, list[str]]:
    """The finding, and the conclusions that remain to be shown. `suite` is None if it is not installed."""
    if suite and suite.finding and (own := suite.finding(results)):
        return own, list(conclusions)
    first, *others = [each for each in conclusions if each] or [of_headlines(results)]
    return first, others


def of_headlines(results: Results) -> str:
    """The finding of a suite that states none: its headline figures, at the last point of its sweep."""
    if not (headlines := results.headlines()):
        return NOTHING_KNOWN
    sweep = [each for each in headlines if each.metric == headlines[0].metric]
    last = sweep[-1]
    text = results.listed([each for each in headlines if each.params == last.params][:MOST_FIGURES])
    if not last.params:
        is_name = "_" in text.partition(" ")[0]  # of a metric that has no label
        return f"{text[:1] if is_name else text[:1].upper()}{text[1:]}."
    return f"At {point(last.params)}{f' (the last of {len(sweep)} points)' if sweep[1:] else ''}, {text}."
