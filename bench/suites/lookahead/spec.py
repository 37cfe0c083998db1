from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import fmean

from bench.measure.intervals import CONFIDENCE, paired_gain, proportion, ratio_of_sums, sign_test
from bench.measure.samples import by_case, values
from bench.spec.common import RunSettings, output_tokens_setting, seed_setting
from bench.spec.display import point_label
from bench.spec.engines import Ability
from bench.spec.events import Caution
from bench.spec.sampling import temperature_setting
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from bench.suites.lookahead.problems import FAMILIES, MAX_PROBLEMS
from storage.records import Params, Result, Sample

MANY_CUT_OFF = 0.25


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    branches: tuple[int, ...] = setting((4,), Role.PARAMETER, "Futures sampled for a token.", minimum=1, maximum=256)
    depth: tuple[int, ...] = setting((4,), Role.PARAMETER, "Tokens in each future.", minimum=1, maximum=64)
    temperature: float = temperature_setting(0.7, "Futures are sampled and scored at this temperature.")
    families: tuple[str, ...] = setting(
        tuple(FAMILIES), Role.IDENTITY, "Kinds of problem, taken in turn.", choices=tuple(FAMILIES)
    )
    cases: int = setting(16, Role.IDENTITY, "How many problems.", minimum=1, maximum=MAX_PROBLEMS)
    output_tokens: int = output_tokens_setting(48, "Most tokens in an answer.")
    seed: int = seed_setting(Role.IDENTITY, "Picks the problems, and seeds the futures.")

    def points(self) -> list[Params]:
        return [{"branches": branches, "depth": depth} for branches, depth in product(self.branches, self.depth)]


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    yield from _score(samples, "greedy", {})
    greedy, greedy_seconds, chance = (values(samples, m, "greedy", {}) for m in ("correct", "seconds", "chance"))
    yield Result("chance_accuracy", fmean(chance), n=len(chance))
    for point in settings.points():
        yield from _score(samples, "lookahead", point)
        pairs = list(zip(values(samples, "correct", "lookahead", point), greedy, strict=True))
        wins, losses = pairs.count((1, 0)), pairs.count((0, 1))
        right, right_greedily = (
            by_case(samples, "correct", "lookahead", point),
            by_case(samples, "correct", "greedy", {}),
        )
        gains = {case: right[case] - right_greedily[case] for case in right}
        yield paired_gain(wins, losses, len(pairs)).result("accuracy_gain", point, gains)
        seconds = values(samples, "seconds", "lookahead", point)
        yield ratio_of_sums(seconds, greedy_seconds).result("cost_ratio", point)
        if (p := sign_test(wins, losses)) > 1 - CONFIDENCE:
            yield Caution(
                f"Too small for a verdict at {point_label(point)}: look-ahead won {wins} and lost {losses} of "
                f"{len(pairs)} problems against greedy (exact test, p = {p:.2f}). Raise cases."
            )


def _score(samples: Sequence[Sample], arm: str, point: Params) -> Iterator[Finding]:
    params = {"method": arm, **point}
    for metric, raw in (("accuracy", "correct"), ("cut_off_rate", "cut_off"), ("unparsed_rate", "unparsed")):
        yield proportion(values(samples, raw, arm, point)).result(metric, params, by_case(samples, raw, arm, point))
    if (cut_off := fmean(values(samples, "cut_off", arm, point))) > MANY_CUT_OFF:
        yield Caution(
            f"{cut_off:.0%} of the answers at {point_label(params)} were cut off, which may lower their "
            "accuracy. Raise output_tokens."
        )


SUITE = Suite(
    name="lookahead",
    question="Does looking ahead give better answers than greedy decoding, and at what price?",
    version=1,
    settings=Settings,
    needs=(Ability.LOGITS, Ability.CACHE),
    metrics=(
        Metric("accuracy", "Accuracy", "share", "higher", "rate", "Problems answered correctly.", headline=True),
        Metric(
            "accuracy_gain",
            "Gain over greedy",
            "share",
            "higher",
            "rate",
            "Look-ahead's accuracy minus greedy's, on the same problems.",
            headline=True,
        ),
        Metric(
            "cost_ratio",
            "Cost over greedy",
            "x",
            "lower",
            "timing",
            "Look-ahead's seconds over greedy's, summed over the problems, interleaved.",
            headline=True,
        ),
        Metric(
            "chance_accuracy",
            "Accuracy of guessing",
            "share",
            None,
            None,
            "The expected score of picking any possible answer at random. Exact, so it has no interval.",
            headline=True,
        ),
        Metric("cut_off_rate", "Cut off", "share", "lower", None, "Answers that had not ended at output_tokens."),
        Metric(
            "unparsed_rate",
            "No answer found",
            "share",
            "lower",
            None,
            "Outputs that give no answer, or two. They count as wrong.",
        ),
    ),
    run="bench.suites.lookahead.run:run",
    summarise=summarise,
)
