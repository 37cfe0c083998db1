"""Each arm's score and cost, and what they say."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.measure.intervals import Estimate, paired_gain, proportion, ratio_of_sums, sign_test
from bench.measure.samples import Cases, cases, parts, values
from bench.measure.verdicts import cases_needed, holm, roughly
from bench.spec.display import change_words, interval, number
from bench.spec.events import Caution, conclusion
from bench.spec.finding import Results, of_headlines
from bench.spec.suite import Finding, Metric
from bench.suites.lookahead.settings import GREEDY, Arm, Contest
from bench.suites.problems.scores import (
    ACCURACY,
    FLOOR_METRICS,
    MANY,
    OUTPUT_METRICS,
    difficulty_cautions,
    floors,
    output_rates,
)
from storage.records import Params, Result, Sample

SMALL_GAIN = 0.05  # what to plan for, where none was seen

METRICS = (
    ACCURACY,
    Metric(
        "accuracy_gain",
        "Gain over greedy",
        "share",
        "higher",
        "rate",
        "The method's accuracy minus greedy's, on the same problems.",
        headline=True,
        is_difference=True,
    ),
    Metric(
        "cost_ratio",
        "Time over greedy's",
        "x",
        "lower",
        "timing",
        "The method's time divided by greedy's, prefill included, timed in turns. The interval is over the batches.",
        headline=True,
    ),
    *FLOOR_METRICS,
    Metric(
        "gain_p_value",
        "Exact test of the gain",
        "p",
        None,
        None,
        "The p-value of accuracy_gain by McNemar's two-sided test, not corrected for multiple comparisons.",
    ),
    *OUTPUT_METRICS,
    Metric(
        "seconds_per_problem", "Time a problem", "s", "lower", None, "A batch's time divided by its number of problems."
    ),
    Metric(
        "tokens_per_problem",
        "Output a problem",
        "tokens",
        None,
        None,
        "Output tokens per problem. For a vote, all of its answers count.",
    ),
    Metric("votes_per_problem", "Votes a problem", "answers", None, None, "The mean size of a vote."),
)
IN_PROCESS_METRICS = (
    Metric(
        "forward_passes",
        "Work a problem",
        "forward passes",
        "lower",
        None,
        "Per problem: one for the prompt, and one for each further token that the model reads. A shared prefix counts "
        "once.",
    ),
    Metric(
        "passes_ratio", "Passes over greedy's", "x", "lower", None, "The method's forward passes divided by greedy's."
    ),
    Metric(
        "model_calls",
        "Model calls a problem",
        "calls",
        "lower",
        None,
        "The sequential model calls that those forward passes were batched into. On a GPU, latency follows this.",
    ),
    Metric(
        "gain_over_vote",
        "Gain over a vote",
        "share",
        "higher",
        None,
        "Look-ahead's accuracy minus that of the majority vote at about its cost.",
        is_difference=True,
    ),
)
_LEADING = ("lookahead", "vote", "sample")
_MEANS = {"tokens": "tokens_per_problem", "passes": "forward_passes", "calls": "model_calls"}


@dataclass(frozen=True)
class Duel:
    """Two arms on the same problems."""

    gains: dict[str, float]  # by case: 1, 0 or -1

    @classmethod
    def of(cls, ours: Cases, theirs: Cases) -> "Duel":
        return cls({case: marks["correct"] - theirs[case]["correct"] for case, marks in ours.items()})

    @property
    def counts(self) -> tuple[int, int, int]:
        """Wins, losses and problems."""
        gains = list(self.gains.values())
        return gains.count(1), gains.count(-1), len(gains)

    @property
    def gain(self) -> Estimate:
        return paired_gain(*self.counts)

    @property
    def p(self) -> float:
        return sign_test(*self.counts[:2])

    def words(self, is_sure: bool) -> str:
        wins, losses, n = self.counts
        size = change_words(0, (wins - losses) / n, self.gain.low, self.gain.high, "share")
        verdict = ("better" if wins > losses else "worse") if is_sure else "inconclusive"
        return f"{verdict}, {size}; it won {wins} and lost {losses} of {n} problems (p = {self.p:.2g})"


def summarise(settings: Contest, samples: Sequence[Sample]) -> Iterator[Finding]:
    return summarise_arms(settings, settings.arms(), samples)


def summarise_arms(settings: Contest, arms: Sequence[Arm], samples: Sequence[Sample]) -> Iterator[Finding]:
    """Without greedy among the arms, nothing is compared."""
    marks = [sample for sample in samples if sample.metric != "seconds"]
    rivals_of_greedy = [arm for arm in arms if arm != GREEDY] if GREEDY in arms else []

    def marked(arm: Arm, part: Params | None = None) -> Cases:
        return cases(marks, arm.method, arm.point | (part or {}))

    for part in ({}, *parts(marks, {}, "category")):
        yield from floors(marks, part)
        for arm in arms:
            own = marked(arm, part)
            yield proportion(own.column("correct")).result("accuracy", arm.params | part, own.ratios("correct"))
            if arm in rivals_of_greedy:
                duel = Duel.of(own, marked(GREEDY, part))
                yield duel.gain.result("accuracy_gain", arm.params | part, duel.gains)
    for arm in arms:
        yield from _outputs(arm, marked(arm))
        yield from _costs(settings, arm, marked(arm), marked(GREEDY), samples)
    methods = dict.fromkeys(arm.method for arm in rivals_of_greedy)
    for method in sorted(methods, key=_LEADING.index):  # the first conclusion is the run's finding
        rivals = [arm for arm in arms if arm.method == method]
        duels = [Duel.of(marked(arm), marked(GREEDY)) for arm in rivals]
        for arm, duel, is_sure in zip(rivals, duels, holm([each.p for each in duels]), strict=True):
            yield from _against_greedy(arm, duel, is_sure, len(rivals), _time_over_greedy(arm, samples))
    matched = [arm for arm in arms if arm.method == "lookahead" and Arm("vote", arm.point) in arms]
    duels = [Duel.of(marked(arm), marked(Arm("vote", arm.point))) for arm in matched]
    for arm, duel, is_sure in zip(matched, duels, holm([each.p for each in duels]), strict=True):
        yield from _against_vote(arm, duel, is_sure, marked(arm), marked(Arm("vote", arm.point)))
    yield from _cautions(settings, {arm.label: marked(arm) for arm in arms}, marks)


def finding(results: Results) -> str:
    """Where nothing was compared with greedy, the accuracy. Otherwise the first comparison is the finding."""
    return "" if results.known("accuracy_gain") else of_headlines(results)


def _outputs(arm: Arm, own: Cases) -> Iterator[Result]:
    yield from output_rates(own, arm.params)
    if arm.method == "vote":
        yield Result("votes_per_problem", own.total("answers") / len(own), n=len(own), params=arm.params)


def _costs(settings: Contest, arm: Arm, own: Cases, greedy: Cases, samples: Sequence[Sample]) -> Iterator[Result]:
    sizes = [min(settings.concurrency, len(own) - start) for start in range(0, len(own), settings.concurrency)]
    seconds = values(samples, "seconds", arm.method, arm.point)
    yield ratio_of_sums(seconds, sizes if seconds else []).result("seconds_per_problem", arm.params)
    for name, metric in _MEANS.items():
        if all(name in marks for marks in own.values()):
            yield ratio_of_sums(own.column(name), [1] * len(own)).result(metric, arm.params)
    if greedy and arm != GREEDY:
        yield _time_over_greedy(arm, samples).result("cost_ratio", arm.params)
        if greedy.total("passes"):
            yield ratio_of_sums(own.column("passes"), greedy.column("passes")).result("passes_ratio", arm.params)


def _time_over_greedy(arm: Arm, samples: Sequence[Sample]) -> Estimate:
    return ratio_of_sums(*(values(samples, "seconds", each.method, each.point) for each in (arm, GREEDY)))


def _price(time: Estimate) -> str:
    if time.value is None:
        return ""
    bounds = interval(time.low, time.high)
    ratio = f"{number(time.value)} times greedy's ({f'95% interval {bounds}' if bounds else 'no interval'})"
    return f" Its time is {ratio}." if time.excludes(1) else f" Its time is inconclusive: {ratio}."


def _against_greedy(arm: Arm, duel: Duel, is_sure: bool, rivals: int, time: Estimate) -> Iterator[Finding]:
    wins, losses, n = duel.counts
    yield Result("gain_p_value", duel.p, n=n, params=arm.params)
    text = f"{arm.label.capitalize()} against greedy: {duel.words(is_sure)}."
    more = None
    if not is_sure:
        gain = abs(wins - losses) / n or SMALL_GAIN
        more = max(1, cases_needed(gain, max(gain, (wins + losses) / n), rivals) - n)
        which = "that difference" if wins != losses else f"a difference of {100 * gain:g} points"
        text += f" As one of {rivals} settings, it takes a p under {0.05 / rivals:.2g}." if rivals > 1 else ""
        about = "about" if wins + losses else "at least"
        text += f" A verdict on {which} would need {about} {roughly(more)} more problems."
    text += _price(time)
    yield conclusion(text, **arm.params, wins=wins, losses=losses, is_sure=is_sure, more_problems=more)


def _against_vote(arm: Arm, duel: Duel, is_sure: bool, own: Cases, vote: Cases) -> Iterator[Finding]:
    yield duel.gain.result("gain_over_vote", arm.params)
    size, price = vote.total("answers") / len(vote), vote.total("passes") / own.total("passes")
    rival = "one sampled answer" if size == 1 else f"a vote of {size:.3g} answers"
    rival += f", which took {price:.2f} times its passes"
    note = " In a vote of two, the second answer counts only where the first gives none." if 1 < size < 3 else ""
    yield conclusion(f"{arm.label.capitalize()} against {rival}: {duel.words(is_sure)}.{note}")


def _cautions(settings: Contest, arms: dict[str, Cases], marks: Sequence[Sample]) -> Iterator[Caution]:
    def worst(name: str) -> tuple[float, str]:
        return max((own.total(name) / len(own), label) for label, own in arms.items())

    if (cut_off := worst("cut_off"))[0] > MANY:
        yield Caution(
            f"Up to {cut_off[0]:.0%} of the answers ({cut_off[1]}) were cut off, which may lower their accuracy. "
            f"Raise output_tokens from {settings.limit}."
        )
    if (unparsed := worst("unparsed"))[0] > MANY:
        yield Caution(
            f"No answer was found in up to {unparsed[0]:.0%} of the outputs ({unparsed[1]}), which count as wrong. "
            "Read some in the run's details, and try another style."
        )
    yield from difficulty_cautions(settings, [own.total("correct") / len(own) for own in arms.values()], marks)
