from dataclasses import dataclass

from bench.spec.engines import Ability
from bench.spec.servers import MAX_CONCURRENCY, ServedSettings
from bench.spec.settings import Role, setting
from bench.spec.suite import Suite
from bench.suites.lookahead import summary
from bench.suites.lookahead.settings import GREEDY, MAX_VOTES, Arm, Contest

_METHODS = ("greedy", "sample", "vote")


@dataclass(frozen=True, kw_only=True)
class Settings(Contest, ServedSettings):
    method: tuple[str, ...] = setting(
        _METHODS, Role.PARAMETER, "The arms. Greedy always runs, and look-ahead needs the logits.", choices=_METHODS
    )
    votes: tuple[int, ...] = setting(
        (5,), Role.PARAMETER, "Sampled answers in a majority vote.", minimum=1, maximum=MAX_VOTES
    )
    concurrency: int = setting(4, Role.IDENTITY, "Requests at once.", minimum=1, maximum=MAX_CONCURRENCY)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_problems()

    def arms(self) -> list[Arm]:
        others = [Arm("sample"), *(Arm("vote", {"votes": votes}) for votes in self.votes)]
        return [GREEDY, *(arm for arm in others if arm.method in self.method)]

    def most_at_once(self) -> int:
        return self.concurrency

    def longest_request(self) -> int:
        return self.limit


SUITE = Suite(
    name="lookahead",
    question="How well does the server answer reasoning problems, and does sampling or voting help?",
    version=2,
    settings=Settings,
    common=("model", "difficulty", "cases", "votes", "concurrency", "output_tokens"),
    needs=(Ability.REQUESTS,),
    metrics=summary.METRICS,
    run="bench.suites.lookahead.served.run:run",
    summarise=summary.summarise,
    breakdowns=("category",),
)
