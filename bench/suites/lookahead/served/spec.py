from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.measure.samples import cases
from bench.spec.engines import Ability
from bench.spec.events import Caution, conclusion
from bench.spec.servers import MAX_CONCURRENCY, ServedSettings
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Suite
from bench.suites.lookahead import summary
from bench.suites.lookahead.settings import GREEDY, MAX_VOTES, Arm, Contest
from storage.records import Result, Sample

SERVER = "server"  # the arm of the counts of how the server behaved
_METHODS = ("greedy", "sample", "vote")


@dataclass(frozen=True, kw_only=True)
class Settings(Contest, ServedSettings):
    method: tuple[str, ...] = setting(
        _METHODS,
        Role.PARAMETER,
        "The decoding methods to compare. Greedy always runs. Look-ahead needs the logits, so it cannot run on a "
        "server.",
        choices=_METHODS,
    )
    votes: tuple[int, ...] = setting(
        (5,), Role.PARAMETER, "Sampled answers in a majority vote.", minimum=1, maximum=MAX_VOTES
    )
    concurrency: int = setting(4, Role.IDENTITY, "Requests at once.", minimum=1, maximum=MAX_CONCURRENCY)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check_problems()

    def arms(self, has_greedy: bool = True) -> list[Arm]:
        """A model that cannot decode greedily gives one sampled answer in its place."""
        others = [Arm("sample"), *(Arm("vote", {"votes": votes}) for votes in self.votes)]
        chosen = [arm for arm in others if arm.method in self.method]
        return [GREEDY, *chosen] if has_greedy else [others[0], *(arm for arm in chosen if arm != others[0])]

    def most_at_once(self) -> int:
        return self.concurrency

    def longest_request(self) -> int:
        return self.limit


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    seen = cases(samples, SERVER, {})["all"]
    arms = settings.arms(bool(seen["has_greedy"]))
    if not seen["has_greedy"]:
        yield conclusion("The model cannot decode greedily, so only its sampled answers are scored.")
    elif len(arms) > 1 and not seen["problems_with_several_answers"]:
        yield conclusion(
            "No verdict on sampling or voting: every sampled answer was the greedy one, word for word. Either the "
            "server does not sample, or the model is too sure of these answers. Check its settings, or raise "
            "temperature."
        )
        yield from (
            Result(metric, None, params=arm.params) for arm in arms[1:] for metric in ("accuracy", "accuracy_gain")
        )
        arms = [GREEDY]
    if seen["waits"]:
        yield Caution("The server was busy and made requests wait, so the arms' times are unknown. Lower concurrency.")
        samples = [sample for sample in samples if sample.metric != "seconds"]
    yield from summary.summarise_arms(settings, arms, samples)


SUITE = Suite(
    name="lookahead",
    question="How well does the server answer reasoning problems, and does sampling or voting help?",
    version=2,
    settings=Settings,
    common=("model", "difficulty", "cases", "votes", "concurrency", "output_tokens"),
    needs=(Ability.REQUESTS,),
    metrics=summary.METRICS,
    run="bench.suites.lookahead.served.run:run",
    summarise=summarise,
    samples=("correct", "unparsed", "cut_off", "answers", "tokens", "seconds", "chance", "constant"),
    details=("answer",),
    finding=summary.finding,
    breakdowns=("category",),
)
