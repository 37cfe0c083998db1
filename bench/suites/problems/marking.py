"""Marks a model's answers right or wrong."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from bench.measure.context import Context
from bench.spec.events import Correction
from bench.suites.problems.extraction import extract, has_misleading_digits
from bench.suites.problems.formulas import are_same
from bench.suites.problems.problem import Problem
from bench.suites.problems.thoughts import OPENING, shows_thought
from storage.records import Detail, Params, Sample

_CORRECTION = "answer_reading"
_EFFECT = "a thought that was cut off is no longer read as an answer, and a formula is read whole"
_KNOWN_BEFORE_CORRECTION = re.compile(r"</?(?:think|thinking|reasoning)>|\[/?THINK\]|<\|channel\|>|assistantfinal")


@dataclass(frozen=True)
class Output:
    text: str
    is_cut_off: bool

    @property
    def may_be_a_thought(self) -> bool:
        """Whether the text could be a thought that its prompt opened."""
        return self.is_cut_off and not shows_thought(self.text)


@dataclass(frozen=True)
class Attempt:
    """One arm on one problem."""

    outputs: list[Output]  # one for each seed
    costs: dict[str, float]  # of them all, by the name of the sample


class Marker:
    """A server's template may open a thought that we never see, and then a cut-off thought looks like an answer.

    Such outputs are marked last, when the others have shown whether the model thinks. They count only if some
    output ended by itself, and none had a thought.
    """

    def __init__(self, bench: Context, is_template_hidden: bool) -> None:
        self._bench, self._is_template_hidden = bench, is_template_hidden
        self._waiting: list[tuple[str, Problem, str, Attempt, str, Params]] = []
        self._has_thought = self._has_ended = self._is_corrected = False

    def mark(
        self, case: str, problem: Problem, prompt: str, attempt: Attempt, arm: str, point: Params
    ) -> Iterator[Sample | Detail]:
        self._has_thought |= any(shows_thought(each.text) for each in attempt.outputs)
        self._has_ended |= any(not each.is_cut_off for each in attempt.outputs)
        self._is_corrected |= any(_is_read_otherwise(problem, each) for each in attempt.outputs)
        if self._is_template_hidden and any(each.may_be_a_thought for each in attempt.outputs):
            self._waiting.append((case, problem, prompt, attempt, arm, point))
        else:
            yield from _records(case, problem, prompt, attempt, arm, point)

    def finish(self) -> Iterator[Sample | Detail]:
        may_think, lost_answers = self._has_thought or not self._has_ended, False
        for case, problem, prompt, attempt, arm, point in self._waiting:
            outputs = attempt.outputs
            if may_think:
                lost_answers |= any(each.may_be_a_thought and _answer(problem, each) for each in outputs)
                outputs = [
                    replace(each, text=OPENING + each.text) if each.may_be_a_thought else each for each in outputs
                ]
            yield from _records(case, problem, prompt, replace(attempt, outputs=outputs), arm, point)
        if lost_answers and not self._has_thought:
            self._bench.warn(
                "Every output was cut off, so each may be a thought that the server's template opened. None of them "
                "counts as an answer. Raise output_tokens."
            )
        self._bench.emit(Correction(_CORRECTION, _EFFECT if self._is_corrected or lost_answers else ""))


def _is_read_otherwise(problem: Problem, output: Output) -> bool:
    """Than before the correction."""
    has_new_tag = shows_thought(output.text) and not _KNOWN_BEFORE_CORRECTION.search(output.text)
    return has_new_tag or has_misleading_digits(problem, output.text, is_cut_off=output.is_cut_off)


def _answer(problem: Problem, output: Output) -> str | None:
    return extract(problem, output.text, is_cut_off=output.is_cut_off)


def _votes(problem: Problem, outputs: list[Output]) -> list[str | None]:
    """Each output's answer. Formulas of one value are spelled as the first of them."""
    votes: list[str | None] = []
    for output in outputs:
        if (given := _answer(problem, output)) and problem.kind == "formula":
            given = next((each for each in dict.fromkeys(votes) if each and are_same(each, given)), given)
        votes.append(given)
    return votes


def _records(
    case: str, problem: Problem, prompt: str, attempt: Attempt, arm: str, point: Params
) -> Iterator[Sample | Detail]:
    """Of several outputs the commonest answer counts, and of equally common ones the first."""
    found = _votes(problem, attempt.outputs)
    given = next(iter(Counter(each for each in found if each is not None).most_common(1)), (None,))[0]
    output, params = attempt.outputs[found.index(given)], point | problem.params
    marks = {"correct": problem.is_right(given), "unparsed": given is None, "cut_off": output.is_cut_off}
    for name, value in (marks | attempt.costs | {"answers": len(found)}).items():
        yield Sample(case, arm, name, float(value), params)
    record: dict[str, object] = {"prompt": prompt, "output": output.text, "extracted": given}
    record |= {"expected": problem.answer, "correct": marks["correct"], "cut_off": output.is_cut_off}
    if len(found) > 1:
        record |= {"outputs": [each.text for each in attempt.outputs], "votes": found}
    yield Detail(case, arm, "answer", record, params)
