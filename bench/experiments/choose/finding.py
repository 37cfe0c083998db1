"""What a choice finds."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from bench.spec.display import SHARE, count, number, percent
from storage.records import Better

# speed: also capacity, and whatever else is timed. own: each option against itself, or against a reference of its own.
Kind = Literal["speed", "quality", "cost", "errors", "own", "other"]
MAX_ACROSS = 5  # a table with more options has a row for each


@dataclass(frozen=True)
class Figure:
    """One metric of one option, with its 95% interval. Unknown is None."""

    benchmark: str
    metric: str
    at: str  # the point of its parameters, in words
    label: str
    unit: str
    better: Better | None
    kind: Kind
    value: float | None = None
    ci_low: float | None = None
    ci_high: float | None = None
    runs: int = 0
    disturbed: bool = False  # it comes from runs that other work slowed

    @property
    def heading(self) -> str:
        return f"{self.label} ({self.unit})" if self.unit not in ("", SHARE) else self.label

    @property
    def in_a_sentence(self) -> str:
        """Its label. An abbreviation keeps its capitals."""
        return self.label if self.label[:2].isupper() else self.label[:1].lower() + self.label[1:]

    def figure(self) -> str:
        return self._text(self.value)

    def amount(self) -> str:
        return self.figure() if self.unit in ("", SHARE) else f"{self.figure()} {self.unit}"

    def bounds(self) -> str:
        if self.ci_low is None or self.ci_high is None:
            return ""
        return f"{self._text(self.ci_low)} to {self._text(self.ci_high)}"

    def _text(self, value: float | None) -> str:
        return percent(value) if value is not None and self.unit == SHARE else number(value)


@dataclass(frozen=True)
class Option:
    name: str
    results: list[Figure] = field(default_factory=list)  # every option that has any has the same, in the same order
    on_frontier: bool = False
    beaten_by: list[str] = field(default_factory=list)  # the options that took it off the frontier
    failed_checks: dict[str, str] = field(default_factory=dict)  # each one's message, by its name
    error: str | None = None  # why some or all of its runs are missing
    run_ids: list[str] = field(default_factory=list)

    def standing(self) -> str:
        if not self.results:
            return "not measured"
        return "on the frontier" if self.on_frontier else f"beaten by {self.beaten_by[0]}"

    def flaws(self) -> list[str]:
        incomplete = ["a run failed"] if self.error and self.results else []
        return [*(f"fails {name}" for name in self.failed_checks), *incomplete]


@dataclass(frozen=True)
class Choice:
    """What `choose` finds."""

    benchmarks: list[str]
    margin: float
    options: list[Option]
    sentence: str = ""
    axes: list[int] = field(default_factory=list)  # the places in `results` of the picture's figures: across, then up
    rounds: int = 0
    hardware: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why it was stopped, or measured nothing
    experiment_id: str = ""

    @property
    def measured(self) -> list[Option]:
        return [each for each in self.options if each.results]

    @property
    def figures(self) -> list[Figure]:
        """Those of some option, for their names and units."""
        return next((each.results for each in self.measured), [])

    def where(self, figure: Figure) -> str:
        """What tells the figure from others of its metric."""
        is_shared = len({each.benchmark for each in self.figures if each.label == figure.label}) > 1
        against = "each against itself or its own reference" if figure.kind == "own" else ""
        return ", ".join(filter(None, (figure.benchmark if is_shared else "", figure.at, against)))

    def basis_in_words(self) -> str:
        is_timed = any(figure.kind == "speed" for figure in self.figures)
        rounds = f"Timings are means over {count(self.rounds, 'round')} of all options. " if is_timed else ""
        return (
            f"{rounds}Each figure has its 95% interval. An option leaves the frontier only when another is shown to be "
            f"better in something, and at least as good in everything, with a margin of {100 * self.margin:g}%."
        )

    def problems(self) -> list[str]:
        """Each option's error and failed checks."""
        return [
            f"{option.name}: {message}"
            for option in self.options
            for message in filter(None, (option.error, *option.failed_checks.values()))
        ]

    @classmethod
    def from_json(cls, body: dict[str, Any]) -> "Choice":
        options = [Option(**each | {"results": [Figure(**one) for one in each["results"]]}) for each in body["options"]]
        return replace(cls(**body), options=options)
