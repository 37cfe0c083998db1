"""Poses the problems and marks one greedy reply to each, whatever engine writes it."""

from collections.abc import Iterable, Iterator, Mapping

from bench.measure.context import Context
from bench.spec.series import digest
from bench.suites.problems.marking import Attempt, Marker, Output
from bench.suites.problems.posing import before_its_own_question, pose, prompt_text
from bench.suites.problems.problem import Problem
from bench.suites.problems.scores import guesses
from bench.suites.problems.settings import ProblemSettings
from storage.records import Detail, Sample

ARM = "greedy"

Reply = tuple[str, Output, int | None]  # a case, its output, and that output's tokens if they are known


def pose_by_content(settings: ProblemSettings, bench: Context) -> dict[str, Problem]:
    """A case's id ends in a hash of its question, so that a comparison never pairs two different problems."""
    return {f"{case}-{digest(each.question)[:6]}": each for case, each in pose(settings, bench).items()}


def mark_all(
    settings: ProblemSettings,
    bench: Context,
    problems: Mapping[str, Problem],
    replies: Iterable[Reply],
    *,
    is_chat: bool,
    is_template_hidden: bool = False,
) -> Iterator[Sample | Detail]:
    marker = Marker(bench, is_template_hidden)
    yield from guesses(problems)
    for case, output, tokens in replies:
        outputs = [output if is_chat else before_its_own_question(output)]
        attempt = Attempt(outputs, {} if tokens is None else {"tokens": tokens})
        prompt = prompt_text(settings, problems[case], is_chat=is_chat)
        yield from marker.mark(case, problems[case], prompt, attempt, ARM, {})
    yield from marker.finish()
