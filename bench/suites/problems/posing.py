"""Draws a run's problems, and words their prompts."""

import random
from collections.abc import Mapping

from bench.measure.context import Context
from bench.spec.events import Resolved
from bench.suites.problems import families
from bench.suites.problems.marking import Output
from bench.suites.problems.problem import Problem
from bench.suites.problems.settings import INSTRUCTIONS, ProblemSettings


def pose(settings: ProblemSettings, bench: Context) -> dict[str, Problem]:
    """The run's problems by case. A file's are drawn by the seed, since files are often sorted."""
    bench.emit(Resolved(settings={"style": settings.chosen_style, "output_tokens": settings.limit}))
    if not settings.problems:
        return families.generate(settings.families, settings.difficulty, settings.cases, settings.seed)
    rows = list(enumerate(bench.inputs["problems"], 1))
    random.Random(settings.seed).shuffle(rows)
    drawn = rows[: bench.cases_among(settings.cases, len(rows), "problems")]
    return {f"problem-{number}": Problem(**row) for number, row in drawn}


def in_batches(settings: ProblemSettings, problems: Mapping[str, Problem]) -> list[list[str]]:
    """The cases that are answered together."""
    cases = list(problems)
    return [cases[start : start + settings.concurrency] for start in range(0, len(cases), settings.concurrency)]


def prompt_text(settings: ProblemSettings, problem: Problem, *, is_chat: bool) -> str:
    gap = "\n" if "\n" in problem.question else " "
    text = gap.join(filter(None, (problem.question, INSTRUCTIONS[settings.chosen_style])))
    return text if is_chat else f"Question: {text}\nAnswer:"


def before_its_own_question(output: Output) -> Output:
    """A base model does not stop when it has answered, but goes on to ask."""
    answer, asks, _ = output.text.partition("\nQuestion:")
    return Output(answer, False) if asks else output
