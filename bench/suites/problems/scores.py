"""The figures that any run on problems reports, and the scores that need no model."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from bench.measure.intervals import proportion
from bench.measure.samples import Cases, cases
from bench.spec.events import Caution
from bench.spec.suite import Metric
from bench.suites.problems.families import HARDEST
from bench.suites.problems.problem import Problem
from bench.suites.problems.settings import ProblemSettings
from storage.records import Params, Result, Sample

GUESS = "guess"  # the arm of the scores that need no model
MANY = 0.25  # of the answers, cut off or unparsed
NEAR = 0.1  # of the way from the floor to a perfect score

ACCURACY = Metric("accuracy", "Accuracy", "share", "higher", "rate", "Problems answered correctly.", headline=True)
FLOOR_METRICS = (
    Metric(
        "constant_accuracy",
        "Best constant answer",
        "share",
        None,
        None,
        "A baseline: the score of always giving the commonest right answer. It is exact, so it has no interval.",
        headline=True,
    ),
    Metric(
        "chance_accuracy",
        "Guessing",
        "share",
        None,
        None,
        "A baseline: the expected score of guessing among a problem's names or options; 0 where it has none.",
        headline=True,
    ),
)
OUTPUT_METRICS = (
    Metric("cut_off_rate", "Cut off", "share", "lower", None, "Answers that had not ended at output_tokens."),
    Metric(
        "unparsed_rate",
        "No answer found",
        "share",
        "lower",
        None,
        "Replies with no answer, or with two. They count as wrong.",
    ),
)


def guesses(problems: Mapping[str, Problem]) -> Iterator[Sample]:
    categories = {problem.category for problem in problems.values()}
    answers = {name: Counter(p.answer for p in problems.values() if p.category == name) for name in categories}
    best = Counter(problem.answer for problem in problems.values()).most_common(1)[0][0]
    for case, problem in problems.items():
        scores = {
            "chance": problem.chance,
            "constant": problem.is_right(best),
            "category_constant": problem.is_right(answers[problem.category].most_common(1)[0][0]),
        }
        yield from (Sample(case, GUESS, name, float(score), problem.params) for name, score in scores.items())


def floors(marks: Sequence[Sample], part: Params) -> Iterator[Result]:
    """The scores of answering without reading, on all problems or on one category."""
    guessed = cases(marks, GUESS, part)
    constant = "category_constant" if part else "constant"
    for metric, name in (("constant_accuracy", constant), ("chance_accuracy", "chance")):
        yield Result(metric, guessed.total(name) / len(guessed), n=len(guessed), params=part)


def output_rates(own: Cases, params: Params) -> Iterator[Result]:
    for metric, name in (("cut_off_rate", "cut_off"), ("unparsed_rate", "unparsed")):
        yield proportion(own.column(name)).result(metric, params)


def difficulty_cautions(
    settings: ProblemSettings, scores: Sequence[float], marks: Sequence[Sample]
) -> Iterator[Caution]:
    """Warns when the problems are too hard or too easy to show a difference. `scores` has each arm's accuracy."""
    floor = max(each.value or 0.0 for each in floors(marks, {}))
    best, worst = ("the model",) * 2 if len(scores) == 1 else ("the best arm", "every arm")
    if max(scores) <= floor + NEAR * (1 - floor):
        yield Caution(
            f"Near the floor: {best} scores {max(scores):.0%}, and answering without reading {floor:.0%}, so these "
            f"problems can show little difference. {_easier(settings)}"
        )
    elif min(scores) >= 1 - NEAR:
        yield Caution(
            f"Near the ceiling: {worst} scores {min(scores):.0%} or more, so these problems can show little gain. "
            f"{_harder(settings)}"
        )


def _easier(settings: ProblemSettings) -> str:
    if settings.problems:
        return "Try an easier file, or the built-in problems at difficulty=2."
    if settings.difficulty == 1:
        return "difficulty=1 is the easiest: try a larger model, or only the families that this one can do."
    return f"Try difficulty={settings.difficulty // 2}."


def _harder(settings: ProblemSettings) -> str:
    if settings.problems:
        return "Try a harder file, or the built-in problems at difficulty=7."
    if settings.difficulty == HARDEST:
        return f"difficulty={HARDEST} is the hardest: try style=brief, which allows no working, or a harder file."
    return f"Try difficulty={min(HARDEST, settings.difficulty + 2)}."
