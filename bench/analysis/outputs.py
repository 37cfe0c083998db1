"""Judges the series that come from a model's outputs. Load does not move them, so they need no spread in time."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median, pvariance
from typing import Protocol

from bench.analysis.noise import Difference
from bench.analysis.shifts import WINDOW, Observation, Shift, places_after, with_level_now
from bench.measure.intervals import sign_test

P_SUSPECTED = 0.01  # one-sided: seven cases lost and none won are just enough
P_CONFIRMED = 0.001  # a weaker one must show in a second run too
DRIFT_FACTOR = 10
ROUNDING = 1e-12


def judge_invariant(observations: Sequence[Observation], ideal: float, restarts: Collection[float] = ()) -> list[Shift]:
    """Every move counts, from the first value on. It has recovered only when it is all the way back.

    After each of the times `restarts`, it is held to the ideal again.
    """
    shifts, level, places = [], ideal, places_after(observations, restarts)
    for index, each in enumerate(observations):
        if index in places:
            level = ideal
        if each.is_point and abs(each.value - level) > ROUNDING:
            shifts.append(Shift(index, index, index, level, each.value))
            level = each.value
    return _with_recoveries(observations, shifts, lambda shift, later: later.after <= shift.before + ROUNDING)


def judge_magnitude(observations: Sequence[Observation], floor: float) -> list[Shift]:
    """For a numerical error: a tenfold move from the level's median, with its higher end above the floor."""
    shifts, history = list[Shift](), list[float]()
    for index, each in enumerate(observations):
        if not each.is_point:
            continue
        level = median(history[-WINDOW:] or [each.value])
        risen = next((shift for shift in shifts[-1:] if shift.is_worse), None)
        # Back from a tenfold rise need not be a tenfold fall.
        is_back = risen and _halfway(risen, floor) > each.value and each.value < level
        if far_above(each.value, level, floor) or far_above(level, each.value, floor) or is_back:
            shifts.append(Shift(index, index, index, level, each.value))
            history = []
        history.append(each.value)
    return _with_recoveries(observations, shifts, lambda shift, later: later.after < _halfway(shift, floor))


def far_above(value: float, level: float, floor: float) -> bool:
    return value > floor and value >= DRIFT_FACTOR * level


def _halfway(shift: Shift, floor: float) -> float:
    return max(floor, math.sqrt(abs(shift.before * shift.after)))


class CaseTest(Protocol):
    """Another way to compare two points case by case, in place of `paired_p` and `paired_difference`."""

    def p(self, before: Observation, after: Observation) -> float: ...

    def difference(self, before: Observation, after: Observation) -> Difference: ...


def judge_rate(observations: Sequence[Observation], test: CaseTest | None = None) -> list[Shift]:
    """Each point against the first of its level, case by case, so that small losses add up."""
    p_of, difference = (test.p, test.difference) if test else (paired_p, paired_difference)
    known = [index for index, each in enumerate(observations) if each.cases]
    shifts, reference, references = list[Shift](), None, dict[int, Observation]()
    for place, index in enumerate(known):
        each = observations[index]
        if not each.is_point:
            continue
        reference = reference or each
        is_back = any(last.is_worse and each.value < (last.before + last.after) / 2 for last in shifts[-1:])
        if (p := 0.0 if is_back else p_of(reference, each)) > P_SUSPECTED:
            continue
        interval = difference(reference, each).interval()
        shift = Shift(
            index, _first_to_differ(observations, index, reference), index, reference.value, each.value, *interval
        )
        if p > P_CONFIRMED:
            if place + 1 == len(known):
                shifts.append(replace(shift, certainty="suspected", wants_more=True))
                break
            again = observations[known[place + 1]]
            if p_of(reference, again) > P_SUSPECTED or (again.value > reference.value) != shift.is_worse:
                continue
        shifts.append(shift)
        references[index], reference = reference, each

    def has_ended(shift: Shift, later: Shift) -> bool:
        """Over halfway back, and no longer clearly worse than before."""
        if later.after >= (shift.before + shift.after) / 2:
            return False
        return later.after <= shift.before or p_of(references[shift.index], observations[later.index]) > P_SUSPECTED

    return _with_recoveries(observations, shifts, has_ended)


def _first_to_differ(observations: Sequence[Observation], index: int, reference: Observation) -> int:
    """Where the losses began that have added up by `index`."""
    direction = observations[index].value - reference.value
    while (
        observations[index - 1] is not reference and (observations[index - 1].value - reference.value) * direction > 0
    ):
        index -= 1
    return index


def paired_p(before: Observation, after: Observation) -> float:
    """The exact one-sided sign test on the cases that both have, in the direction in which the value moved."""
    if after.cases is before.cases or abs(after.value - before.value) <= ROUNDING:
        return 1.0
    changes = [change * (after.value - before.value) for change in case_changes(before.cases, after.cases) if change]
    along = sum(change > 0 for change in changes)
    return sign_test(along, len(changes) - along) / 2 if 2 * along > len(changes) else 1.0


def paired_difference(before: Observation, after: Observation) -> Difference:
    """With one more case each way, as Bonett and Price add for proportions, so that few changes mean no certainty."""
    changes = [*case_changes(before.cases, after.cases), -1.0, 1.0]
    return Difference(after.value - before.value, math.sqrt(pvariance(changes) / len(changes)), len(changes) - 1)


def case_changes(before: Mapping[str, float], after: Mapping[str, float]) -> list[float]:
    changes = (after[case] - value for case, value in before.items() if case in after)
    return [change if abs(change) > ROUNDING else 0.0 for change in changes]


def _with_recoveries(
    observations: Sequence[Observation], shifts: list[Shift], is_back: Callable[[Shift, Shift], bool]
) -> list[Shift]:
    result = list(shifts)
    for i, shift in enumerate(shifts):
        later = (j for j in range(i + 1, len(shifts)) if not shifts[j].is_worse and is_back(shift, shifts[j]))
        if shift.is_worse and (j := next(later, None)) is not None and shifts[j].certainty == "confirmed":
            result[i], result[j] = replace(result[i], ended=shifts[j].index), replace(result[j], is_recovery=True)
    return with_level_now(result, next((each.value for each in reversed(observations) if each.is_point), 0.0))
