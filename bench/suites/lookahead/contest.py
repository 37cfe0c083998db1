"""Puts the same problems to every arm and has the answers marked, whatever engine writes them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import TypeVar

from bench.measure.context import Context
from bench.spec.series import digest
from bench.suites.lookahead.settings import MAX_VOTES, Arm, Contest
from bench.suites.problems.marking import Attempt, Marker
from bench.suites.problems.posing import before_its_own_question, in_batches, prompt_text
from bench.suites.problems.problem import Problem
from bench.suites.problems.scores import guesses
from storage.records import Detail, Sample

Raw = TypeVar("Raw")  # an engine's answers to one problem, as it gives them


def contest(
    settings: Contest,
    bench: Context,
    problems: Mapping[str, Problem],
    answer: Callable[[Arm, Mapping[str, Sequence[int]], int], Sequence[Raw]],
    read: Callable[[str, Raw], Attempt],
    *,
    is_chat: bool,
    is_template_hidden: bool = False,
    arms: Sequence[Arm] = (),
) -> Iterator[Sample | Detail]:
    """Only `answer` is timed. It takes an arm, the seeds of each case, and the most tokens in an answer.

    `read` turns a case's answers into text. `arms` take the place of those that the settings ask for.
    """
    batches, arms, budget, trial = in_batches(settings, problems), arms or settings.arms(), _Budget(), _Budget()

    def work(budget: _Budget, arm: Arm, batch: Sequence[str], limit: int) -> Callable[[], Sequence[Raw]]:
        """A seed for each answer, so that none depends on what else is run. A vote's first is the sampling arm's."""
        answers = range(budget.votes(arm))
        seeds = {case: [int(digest([settings.seed, case, n])[:7], 16) for n in answers] for case in batch}
        return partial(answer, arm, seeds, limit)

    def charged(budget: _Budget, arm: Arm, batch: Sequence[str], answers: Sequence[Raw]) -> list[Attempt]:
        budget.add(arm, attempts := [read(*each) for each in zip(batch, answers, strict=True)])
        return attempts

    def rehearse(arm: Arm, batch: Sequence[str], limit: int) -> None:
        charged(trial, arm, batch, work(trial, arm, batch, limit)())

    def warm_up(batch: Sequence[str], limit: int) -> dict[str, Callable[[], object]]:
        few = batch if bench.on_accelerator else batch[:2]
        return {arm.label: partial(rehearse, arm, few, limit) for arm in arms}

    marker = Marker(bench, is_template_hidden)
    yield from guesses(problems)
    bench.warm_up(batches, warm_up, settings.limit)
    for number, batch in enumerate(bench.cases(batches, f"{len(problems)} problems, batch"), 1):
        for arm in sorted(bench.shuffled(arms), key=_Budget.is_matched):  # such a vote needs the others' cost
            answers, seconds = bench.timed(work(budget, arm, batch, settings.limit))
            yield Sample(f"batch-{number}", arm.method, "seconds", seconds, arm.point)
            for case, each in zip(batch, charged(budget, arm, batch, answers), strict=True):
                outputs = each.outputs if is_chat else list(map(before_its_own_question, each.outputs))
                prompt = prompt_text(settings, problems[case], is_chat=is_chat)
                yield from marker.mark(
                    case, problems[case], prompt, Attempt(outputs, each.costs), arm.method, arm.point
                )
    yield from marker.finish()


class _Budget:
    """How many sampled answers take as many forward passes as a look-ahead has taken so far."""

    def __init__(self) -> None:
        self._passes, self._answers = Counter[str](), Counter[str]()

    @staticmethod
    def is_matched(arm: Arm) -> bool:
        return arm.method == "vote" and "votes" not in arm.point

    def add(self, arm: Arm, attempts: Sequence[Attempt]) -> None:
        self._passes[arm.label] += sum(int(each.costs.get("passes", 0)) for each in attempts)
        self._answers[arm.label] += sum(len(each.outputs) for each in attempts)

    def votes(self, arm: Arm) -> int:
        if not self.is_matched(arm):
            return int(arm.point.get("votes", 1))
        price = self._per_answer(arm) or self._per_answer(Arm("sample")) or self._per_answer(Arm("greedy")) or 1
        return max(1, min(MAX_VOTES, round(self._per_answer(Arm("lookahead", arm.point)) / price)))

    def _per_answer(self, arm: Arm) -> float:
        return self._passes[arm.label] / max(1, self._answers[arm.label])
