"""Puts the same problems to every arm and has the answers marked, whatever engine writes them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from bench.measure.context import Context
from bench.spec.series import digest
from bench.suites.lookahead.settings import MAX_VOTES, Arm, Contest
from bench.suites.problems.marking import Attempt, Marker
from bench.suites.problems.posing import before_its_own_question, in_batches, prompt_text
from bench.suites.problems.problem import Problem
from bench.suites.problems.scores import guesses
from storage.records import Detail, Sample

# From an arm, the seeds of each case that it is to answer, and the most tokens in an answer.
Answerer = Callable[[Arm, Mapping[str, Sequence[int]], int], list[Attempt]]


def contest(
    settings: Contest,
    bench: Context,
    problems: Mapping[str, Problem],
    answer: Answerer,
    *,
    is_chat: bool,
    is_template_hidden: bool = False,
    arms: Sequence[Arm] = (),
) -> Iterator[Sample | Detail]:
    """`arms` take the place of those that the settings ask for."""
    batches, arms, budget, trial = in_batches(settings, problems), arms or settings.arms(), _Budget(), _Budget()

    def attempt(budget: _Budget, arm: Arm, batch: Sequence[str], limit: int) -> list[Attempt]:
        """A seed for each answer, so that none depends on what else is run."""
        answers = range(budget.votes(arm))
        seeds = {case: [int(digest([settings.seed, case, n])[:7], 16) for n in answers] for case in batch}
        budget.add(arm, attempts := answer(arm, seeds, limit))
        return attempts

    def warm_up(batch: Sequence[str], limit: int) -> dict[str, Callable[[], object]]:
        few = batch if bench.on_accelerator else batch[:2]
        return {arm.label: partial(attempt, trial, arm, few, limit) for arm in arms}

    marker = Marker(bench, is_template_hidden)
    yield from guesses(problems)
    bench.warm_up(batches, warm_up, settings.limit)
    for number, batch in enumerate(bench.cases(batches, f"{len(problems)} problems, batch"), 1):
        for arm in sorted(bench.shuffled(arms), key=_Budget.is_matched):  # such a vote needs the others' cost
            attempts, seconds = bench.timed(partial(attempt, budget, arm, batch, settings.limit))
            yield Sample(f"batch-{number}", arm.method, "seconds", seconds, arm.point)
            for case, each in zip(batch, attempts, strict=True):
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
