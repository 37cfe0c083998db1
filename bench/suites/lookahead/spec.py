from dataclasses import dataclass
from itertools import product

from bench.spec.common import RunSettings
from bench.spec.engines import Ability
from bench.spec.errors import InputError
from bench.spec.settings import Role, setting
from bench.spec.suite import Suite
from bench.suites.lookahead import summary
from bench.suites.lookahead.served import spec as served
from bench.suites.lookahead.settings import GREEDY, MAX_VOTES, Arm, Contest
from storage.records import Params

_METHODS = ("greedy", "sample", "lookahead", "vote")


@dataclass(frozen=True, kw_only=True)
class Settings(Contest, RunSettings):
    method: tuple[str, ...] = setting(
        _METHODS, Role.PARAMETER, "The decoding methods to compare. Greedy always runs.", choices=_METHODS
    )
    branches: tuple[int, ...] = setting(
        (4,), Role.PARAMETER, "How many continuations look-ahead samples to choose each token.", minimum=1, maximum=256
    )
    depth: tuple[int, ...] = setting(
        (4,), Role.PARAMETER, "The length of each sampled continuation, in tokens.", minimum=1, maximum=64
    )
    votes: tuple[int, ...] = setting(
        (0,),
        Role.PARAMETER,
        "Sampled answers in a majority vote. 0: for each look-ahead setting, as many as cost the same number of "
        "forward passes.",
        minimum=0,
        maximum=MAX_VOTES,
    )

    def __post_init__(self) -> None:
        self.check_problems()
        if "vote" in self.method and "lookahead" not in self.method and 0 in self.votes:
            raise InputError("without lookahead, a vote has no cost to match. Give votes, such as 5.", field="votes")

    def arms(self) -> list[Arm]:
        grid: list[Params] = [{"branches": b, "depth": d} for b, d in product(self.branches, self.depth)]
        votes = [Arm("vote", point) for point in grid if 0 in self.votes]
        votes += [Arm("vote", {"votes": size}) for size in self.votes if size]
        others = [Arm("sample"), *(Arm("lookahead", point) for point in grid), *votes]
        return [GREEDY, *(arm for arm in others if arm.method in self.method)]


SUITE = Suite(
    name="lookahead",
    question="Does look-ahead decoding give better answers than greedy decoding, and at what cost?",
    version=2,
    settings=Settings,
    common=("model", "dtype", "difficulty", "cases", "branches", "depth"),
    needs=(Ability.LOGITS, Ability.CACHE),
    metrics=(*summary.METRICS, *summary.IN_PROCESS_METRICS),
    run="bench.suites.lookahead.run:run",
    summarise=summary.summarise,
    samples=("correct", "unparsed", "cut_off", "answers", "tokens", "passes", "calls", "seconds", "chance", "constant"),
    details=("answer",),
    finding=summary.finding,
    breakdowns=("category",),
    part_columns=("accuracy", "accuracy_gain", "constant_accuracy", "chance_accuracy"),
    part_intervals=("accuracy_gain",),
    served=served.SUITE,
)
