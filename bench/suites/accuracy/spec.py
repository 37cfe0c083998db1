from dataclasses import dataclass

from bench.spec.common import RunSettings, cases_setting
from bench.spec.engines import Ability
from bench.spec.suite import Suite
from bench.suites.accuracy import summary
from bench.suites.accuracy.served import spec as served
from bench.suites.problems.settings import ProblemSettings


@dataclass(frozen=True, kw_only=True)
class Settings(ProblemSettings, RunSettings):
    cases: int = cases_setting(summary.CASES, "How many problems.")

    def __post_init__(self) -> None:
        self.check_problems()


SUITE = Suite(
    name="accuracy",
    question="How many problems does the model answer correctly?",
    version=1,
    settings=Settings,
    common=("model", "dtype", "problems", "difficulty", "cases", "output_tokens"),
    needs=(Ability.LOGITS, Ability.CACHE),
    metrics=summary.METRICS,
    run="bench.suites.accuracy.run:run",
    summarise=summary.summarise,
    samples=("correct", "unparsed", "cut_off", "answers", "tokens", "chance", "constant"),
    details=("answer",),
    breakdowns=("category",),
    part_columns=("accuracy", "constant_accuracy", "chance_accuracy"),
    part_intervals=("accuracy",),
    served=served.SUITE,
)
