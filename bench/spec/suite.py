"""How a suite and its metrics are declared."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from bench.spec.common import BaseSettings, RunSettings
from bench.spec.display import SHARE
from bench.spec.engines import ENGINES, IN_PROCESS, SERVER_ENGINES, Ability, require
from bench.spec.errors import InputError
from bench.spec.events import Caution
from bench.spec.servers import ServedSettings
from bench.spec.settings import declared, parse_settings
from storage.records import Better, Check, Detail, Result, Sample

if TYPE_CHECKING:
    from bench.spec.finding import Results

S = TypeVar("S", bound=BaseSettings)

Finding = Result | Check | Caution | Detail

Judge = Literal["timing", "rate", "invariant", "drift"]
JUDGES: dict[Judge, str] = {
    "timing": "A figure that varies from run to run. A lasting step or a slow drift raises an alert.",
    "rate": "An average over fixed cases, compared case by case. Its `Result` carries each case's value in `cases`.",
    "invariant": "A figure with an `ideal` value. Any step away from it raises an alert.",
    "drift": "A numerical error. A rise by an order of magnitude raises an alert.",
}
# What a comparison watches beside the headlines. errors: a share of `n` requests that failed, or where higher is
# better, that did not. tail: a high percentile. capacity: the highest load that held; without a value, and with `n`
# above 0, none of the loads did.
Guard = Literal["errors", "tail", "capacity"]
# What a run measures a difference from, so that a comparison of two runs is not taken for a difference between them.
# reference: that of the setting `reference`. A comparison puts `other references` in its place if the runs' differ.
Against = Literal["itself", "reference", "other references"]


@dataclass(frozen=True)
class Metric:
    """Declares one kind of result."""

    name: str  # Its name in results, SQL and `--metric`.
    label: str  # Its name on pages.
    unit: str  # Such as "ms". A "share" is shown as a percentage.
    better: Better | None  # "higher", "lower" or None.
    judge: Judge | None  # How alerts are raised. With None, it is context and raises none.
    definition: str  # Plain text, shown beside its trend.
    headline: bool = False  # Show it in the run's summary and on the Overview.
    # For drift: smaller values are rounding, and raise no alert. A rate with a floor is judged as a distance from
    # `ideal`, whose change must be at least this large.
    floor: float = 0.0
    ideal: float = 1.0  # The perfect value of an invariant or a distance.
    may_start_short: bool = False  # An invariant that some setups never reach: the first run sets its level.
    pinned: bool = False  # It compares with the pinned run, and accepting its alert pins the new run.
    is_difference: bool = False  # It is a difference of two shares, and is shown in percentage points.
    along: str = ""  # A parameter, such as a position, whose values the terminal prints on one line.
    needs_any: tuple[str, ...] = ()  # A result is a headline, and is judged, only if it has one of these parameters.
    # A comparison fails if a guard is worse, but can pass while it is too noisy to judge. "errors": the share of `n`
    # requests that failed, or where higher is better, that did not. "tail": a high percentile. "capacity": a load.
    guard: Guard | None = None
    # A sample's name and a percent, such as ("ttft_ms", 95). Comparisons pool those samples over short runs.
    percentile: tuple[str, int] | None = None
    alerts_with: str = ""  # Only results with this parameter raise alerts. Comparisons still judge them all.
    is_of_outputs: bool = False  # A timing that a busy machine does not spoil, so it is judged in disturbed runs too.
    # For a rate whose cases are drawn from many: the word for one case. A few cases that agree then prove nothing.
    sample_of: str = ""
    doubted_by: str = ""  # Another rate, which is 1 for each case that this metric could not score fairly.
    stands_for: str = ""  # A check. Once its failure is accepted, it passes while this distance gets no worse.
    against: Against | None = None  # What it measures a difference from: "itself" or "reference".
    is_quality: bool = True  # False keeps `choose` from taking it for the outputs' quality, as for draft acceptance.

    @property
    def needs_quiet(self) -> bool:
        """Whether its values from disturbed runs are left out."""
        return self.judge == "timing" and not self.is_of_outputs

    @property
    def is_distance(self) -> bool:
        return self.judge == "rate" and self.floor > 0

    @property
    def is_share(self) -> bool:
        return self.unit == SHARE

    @property
    def sign(self) -> int:
        """Turns a value so that higher is worse, as the judges take it, and back."""
        return -1 if self.better == "higher" else 1

    def turned_cases(self, cases: Mapping[str, float]) -> dict[str, float]:
        return {case: self.sign * value for case, value in cases.items()}

    def turned_interval(self, low: float | None, high: float | None) -> tuple[float | None, float | None]:
        if low is None or high is None:
            return None, None
        return (low, high) if self.sign > 0 else (-high, -low)


@dataclass(frozen=True)
class Suite(Generic[S]):
    """Declares a suite. `--set`, the config, the New run page, trends, alerts and `compare` all follow from it."""

    name: str  # The same as its entry point's name.
    question: str  # What it answers, in one sentence.
    version: int  # Raise it when old and new results stop being comparable. That starts new series.
    settings: type[S]  # Its settings class.
    metrics: tuple[Metric, ...]  # One for each kind of result.
    # `run(settings, bench)` yields a `Sample` for each raw number, and any `Detail`. It has a process of its own, and
    # what it prints goes to the log. If its module imports torch, give "module:function", so that only runs import it.
    run: str | Callable[[S, Any], Iterable[Sample | Detail]]
    # `summarise(settings, samples)` yields each `Result`, and any `Check`, `Caution` or `conclusion(text)`.
    summarise: Callable[[S, Sequence[Sample]], Iterable[Finding]]
    # Gives more results and details, from comparing a run's details with those of the pinned run.
    against_baseline: Callable[[Sequence[Detail], Sequence[Detail]], Iterable[Result | Detail]] | None = None
    breakdowns: tuple[str, ...] = ()  # Parameters that split a result into parts. Parts raise no alerts.
    common: tuple[str, ...] = ()  # The settings that the form shows first. By default, `model` and the suite's own.
    # What it needs of its engine. A suite that needs what only transformers gives is not sent to a light install.
    needs: tuple[Ability, ...] = ()
    served: "Suite[Any] | None" = None  # A second `Suite`, on `ServedSettings`, for runs that name a server.
    part_columns: tuple[str, ...] = ()  # The metrics that `run --all` prints for each part.
    part_intervals: tuple[str, ...] = ()  # Those of `part_columns` that are printed with their interval.
    # Fields of its details that hold one token or a short answer. `keep_text=false` hides them, since a hash of one
    # could be looked up.
    short_texts: tuple[str, ...] = ()
    # No prefix cache can hold its prompts, so an experiment may time it on a server that an earlier run has used.
    has_fresh_prompts: bool = False
    # Makes the run's opening sentence from its `Results`. Without it, or if it returns "", the run opens with its
    # first conclusion, or else its headline figures.
    finding: "Callable[[Results], str] | None" = None
    samples: tuple[str, ...] = ()  # The names of its main samples, for documentation only.
    details: tuple[str, ...] = ()  # The kinds of its details, for documentation only.

    @property
    def is_served(self) -> bool:
        """Whether this form measures a server."""
        return issubclass(self.settings, ServedSettings)

    @property
    def needs_torch(self) -> bool:
        return not self.is_served and bool(ENGINES[IN_PROCESS].intersection(self.needs))

    @property
    def shown_first(self) -> tuple[str, ...]:
        """The settings that a form shows first."""
        inherited = declared(ServedSettings if self.is_served else RunSettings)
        return self.common or tuple(
            name for name in declared(self.settings) if name == "model" or name not in inherited
        )

    def form_for(self, values: Mapping[str, object]) -> "Suite[Any]":
        """The form that these settings ask for."""
        return self.served if self.served and on_server(values) else self

    def parse(self, values: Mapping[str, object]) -> Any:
        """The settings of that form, checked."""
        form = self.form_for(values)
        if on_server(values):
            require(self.name, form.needs, values.get("engine"))
        if not form.is_served and values.keys() & {"url", "server"}:
            raise InputError(f"{self.name} does not measure a server. Leave out url and server.")
        if self.served:
            ours, others = declared(form.settings), declared((self.served if form is self else self).settings)
            if misplaced := [name for name in values if name in others and name not in ours]:
                where = "on a server. Give url or server" if form is self else "in process. Leave it out"
                raise InputError(f"{misplaced[0]} is a setting of runs {where}.")
        return parse_settings(form.settings, values)

    def metric(self, name: str, params: Collection[str] = ()) -> Metric | None:
        """Its declaration at those parameters. A part of a result is no headline, and is not judged."""
        if not (metric := next((each for each in self.metrics if each.name == name), None)):
            return None
        is_part = set(params) & set(self.breakdowns)
        lacks_one = params and metric.needs_any and set(params).isdisjoint(metric.needs_any)
        return replace(metric, headline=False, judge=None) if is_part or lacks_one else metric


def on_server(values: Mapping[str, object]) -> bool:
    return "url" in values or "server" in values or values.get("engine") in SERVER_ENGINES
