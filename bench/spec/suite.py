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

# timing: varies from run to run, with the machine's load. rate: an average over fixed cases, whose results carry
# them. invariant: has an ideal value, and any step away from it counts. drift: a numerical error, whose order of
# magnitude is what matters. A metric without a judge is context, and raises no alert.
Judge = Literal["timing", "rate", "invariant", "drift"]
# What a comparison watches beside the headlines. errors: a share of `n` requests that failed, or where higher is
# better, that did not. tail: a high percentile. capacity: the highest load that held; without a value, and with `n`
# above 0, none of the loads did.
Guard = Literal["errors", "tail", "capacity"]
# What a run measures a difference from, so that a comparison of two runs is not taken for a difference between them.
# reference: that of the setting `reference`. A comparison puts `other references` in its place if the runs' differ.
Against = Literal["itself", "reference", "other references"]


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    better: Better | None
    judge: Judge | None
    definition: str
    headline: bool = False
    # For drift: values under this are rounding, whatever their ratio. A rate that has one is a distance from its
    # ideal, whose changes count by their size, and not at all under this.
    floor: float = 0.0
    ideal: float = 1.0  # for an invariant, or a distance
    may_start_short: bool = False  # an invariant that some setups never hold: the first run sets its level
    pinned: bool = False  # it compares with the pinned run, and accepting its alert moves the pin
    is_difference: bool = False  # of two shares, so that it reads in percentage points
    along: str = ""  # a parameter, such as a position, whose values the terminal prints on one line
    needs_any: tuple[str, ...] = ()  # parameters, of which a result needs one to be a headline and be judged
    guard: Guard | None = None  # a comparison fails if it is worse, but can pass while it is too noisy to judge
    percentile: tuple[str, int] | None = None  # the samples' metric and the percent, so that short runs can be pooled
    alerts_with: str = ""  # a parameter without which a result raises no alert, though comparisons still judge it
    is_of_outputs: bool = False  # it varies from run to run as a timing does, but a busy machine does not spoil it
    # For a rate that is the mean of cases drawn from many: what one is called. A few that agree then prove nothing.
    sample_of: str = ""
    doubted_by: str = ""  # a rate whose cases are 1 where this metric's case could not be fairly scored
    stands_for: str = ""  # a check. Once its failure is accepted, it passes while this distance is no worse than then.
    against: Against | None = None
    is_quality: bool = True  # false for a rate that does not say how good the outputs are, such as a draft's acceptance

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
    """The base of its settings says what it measures: a server (ServedSettings), a model that it loads itself
    (RunSettings), or neither (BaseSettings).
    """

    name: str
    question: str
    version: int  # of the method: raise it when old and new results stop being comparable
    settings: type[S]
    metrics: tuple[Metric, ...]
    # `run(settings, context)`. If its module imports torch, give "module:function", so that only a run imports that.
    run: str | Callable[[S, Any], Iterable[Sample | Detail]]
    summarise: Callable[[S, Sequence[Sample]], Iterable[Finding]]
    # Results and details from comparing a run's details with those of the pinned run of the same work.
    against_baseline: Callable[[Sequence[Detail], Sequence[Detail]], Iterable[Result | Detail]] | None = None
    # Parameters that split a result into parts. The parts are context: no headline, and no alert.
    breakdowns: tuple[str, ...] = ()
    common: tuple[str, ...] = ()  # the settings that a form shows first. Without any: the model, and its own.
    needs: tuple[Ability, ...] = ()  # of its engine
    served: "Suite[Any] | None" = None  # its form for servers, with settings and metrics of its own
    part_columns: tuple[str, ...] = ()  # if any: the terminal prints a row for each part, with only these metrics
    part_intervals: tuple[str, ...] = ()  # those of the columns that show their interval
    # Fields of its details with a token or a short answer. keep_text=false hides them, since a hash could be looked up.
    short_texts: tuple[str, ...] = ()
    # No server's cache can know its prompts, so an experiment may time it on a start that an earlier run has used.
    has_fresh_prompts: bool = False
    # The sentence that a run opens with. Without one, that is its first conclusion, or else its headline figures.
    finding: "Callable[[Results], str] | None" = None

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
