"""How a suite and its metrics are declared."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from bench.spec.common import RunSettings
from bench.spec.events import Caution
from storage.records import Better, Check, Detail, Result, Sample

S = TypeVar("S", bound=RunSettings)

Finding = Result | Check | Caution

# timing: moves with the machine's load. rate: a share of fixed cases. drift: a numerical error, whose
# order of magnitude is what matters. A metric without a judge is context, and raises no alert.
Judge = Literal["timing", "rate", "drift"]


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    unit: str
    better: Better | None
    judge: Judge | None
    definition: str
    headline: bool = False
    floor: float = 0.0  # for drift: values under this are rounding, whatever their ratio


@dataclass(frozen=True)
class Suite(Generic[S]):
    name: str
    question: str
    version: int  # of the method: raise it when old and new results stop being comparable
    settings: type[S]
    metrics: tuple[Metric, ...]
    # "module:function" of `run(settings, context) -> Iterator[Sample | Detail]`. A name, since it imports torch.
    run: str
    summarise: Callable[[S, Sequence[Sample]], Iterable[Finding]]
    # Results from comparing a run's details with those of the first run of the same work.
    against_baseline: Callable[[Sequence[Detail], Sequence[Detail]], Iterable[Result]] | None = None

    def metric(self, name: str) -> Metric | None:
        return next((metric for metric in self.metrics if metric.name == name), None)
