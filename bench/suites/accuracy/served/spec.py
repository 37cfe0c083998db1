from dataclasses import dataclass

from bench.spec.common import cases_setting
from bench.spec.engines import Ability
from bench.spec.servers import MAX_CONCURRENCY, ServedSettings
from bench.spec.settings import Role, setting
from bench.spec.suite import Suite
from bench.suites.accuracy import summary
from bench.suites.problems.settings import ProblemSettings


@dataclass(frozen=True, kw_only=True)
class Settings(ProblemSettings, ServedSettings):
    cases: int = cases_setting(summary.CASES, "How many problems.")
    concurrency: int = setting(8, Role.IDENTITY, "Requests at once.", minimum=1, maximum=MAX_CONCURRENCY)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_problems()

    def most_at_once(self) -> int:
        return self.concurrency

    def longest_request(self) -> int:
        return self.limit


SUITE = Suite(
    name="accuracy",
    question="How many problems does the server answer correctly?",
    version=1,
    settings=Settings,
    common=("model", "problems", "difficulty", "cases", "concurrency", "output_tokens"),
    needs=(Ability.REQUESTS,),
    metrics=summary.METRICS,
    run="bench.suites.accuracy.served.run:run",
    summarise=summary.summarise,
    samples=("correct", "unparsed", "cut_off", "answers", "tokens", "chance", "constant"),
    details=("answer",),
    breakdowns=("category",),
)
