"""The accuracy, and how much of what is missing may be the fault of the length limit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from bench.measure.intervals import proportion, ratio_of_sums
from bench.measure.samples import Cases, cases, parts
from bench.spec.display import count
from bench.spec.events import Caution, conclusion
from bench.spec.suite import Finding, Metric
from bench.suites.accuracy.answering import ARM
from bench.suites.problems import scores
from bench.suites.problems.settings import ProblemSettings
from storage.records import Sample

CASES = 200  # by default: enough to call two deployments the same within 5 points, if one answer in 20 differs

METRICS = (
    replace(scores.ACCURACY, sample_of="problem", doubted_by="unfinished_rate"),
    Metric(
        "unfinished_rate",
        "Cut off before a right answer",
        "share",
        "lower",
        "rate",
        "Replies that hit output_tokens before giving the right answer. They count as wrong.",
        sample_of="problem",
    ),
    *scores.FLOOR_METRICS,
    *scores.OUTPUT_METRICS,
    Metric("tokens_per_problem", "Output a problem", "tokens", None, None, "The mean length of a reply."),
)


def summarise(settings: ProblemSettings, samples: Sequence[Sample]) -> Iterator[Finding]:
    for part in ({}, *parts(samples, {}, "category")):
        own = cases(samples, ARM, part)
        yield proportion(own.column("correct")).result("accuracy", part, own.ratios("correct"))
        yield from scores.floors(samples, part)
    marks = cases(samples, ARM, {})
    unfinished = {case: each["cut_off"] * (1 - each["correct"]) for case, each in marks.items()}
    yield proportion(list(unfinished.values())).result("unfinished_rate", {}, unfinished)
    yield from scores.output_rates(marks, {})
    if all("tokens" in each for each in marks.values()):
        yield ratio_of_sums(marks.column("tokens"), [1] * len(marks)).result("tokens_per_problem", {})
    yield from _in_words(settings, marks, int(sum(unfinished.values())), samples)


def _in_words(settings: ProblemSettings, marks: Cases, unfinished: int, samples: Sequence[Sample]) -> Iterator[Finding]:
    found, right, n = proportion(marks.column("correct")), int(marks.total("correct")), len(marks)
    unanswered = int(sum(each["unparsed"] * (1 - each["cut_off"]) for each in marks.values()))
    others = {
        "answered wrongly": n - right - unfinished - unanswered,
        "cut off at the length limit": unfinished,
        "ended without an answer": unanswered,
    }
    rest = ", ".join(f"{number:,} {what}" for what, number in others.items() if number)
    yield conclusion(
        f"Accuracy is {right / n:.1%} (95% interval {found.low:.1%} to {found.high:.1%}): {right:,} of "
        f"{count(n, 'problem')}." + (f" The rest: {rest}." if rest else "")
    )
    if unfinished:
        yield Caution(
            f"The length limit cut off {count(unfinished, 'reply', 'replies')} before a right answer. With more room, "
            f"accuracy could be up to {(right + unfinished) / n:.1%}. Raise output_tokens from {settings.limit}."
        )
    if unanswered > scores.MANY * n:
        yield Caution(
            f"No answer was found in {unanswered / n:.0%} of the replies, though they ended. They count as wrong. "
            "Read some on the run's page, and try another style."
        )
    if unfinished <= scores.MANY * n:  # else the limit is at fault, and not the difficulty
        yield from scores.difficulty_cautions(settings, [right / n], samples)
