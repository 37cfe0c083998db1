"""Turns the runs of a bisection, and the answer of its search, into its finding."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bench.experiments.bisect.finding import Bisection, Change, Reading
from bench.experiments.bisect.searches import LEAST_SHARE, WHOLE_SHARE, Answer
from bench.experiments.bisect.symptoms import Shown, Symptom
from bench.regressions import causes
from bench.regressions.commits import MAX_LISTED
from bench.spec.events import BUILD_SECONDS
from bench.spec.prompt_text import differences_without_prompts
from storage.records import Commit, Experiment, Run


@dataclass(frozen=True)
class Turn:
    """One run of a bisection."""

    index: int  # of its revision
    run: Run
    shown: Shown | None  # None if it failed


@dataclass(frozen=True)
class Evidence:
    experiment: Experiment
    commits: list[Commit]
    runs: Sequence[Turn]
    skipped: Sequence[int]
    symptom: Symptom | None  # None until both ends have run
    end_pairs: Sequence[tuple[int, int]]  # the numbers of the runs of the two ends
    across_alert: dict[str, list[Any]] | None  # the facts that differ, if it is about an alert

    @property
    def _last(self) -> int:
        return len(self.commits) - 1

    def conclusion(self, answer: Answer, warnings: Sequence[str]) -> Bisection:
        notes = list(warnings)
        if slide := self._as_slide(answer):
            answer = slide
            notes.append("It got worse little by little, and no single revision is shown to be worse than its parent.")
        found = self.finding(answer)
        if answer.is_erratic:
            notes.append("Runs of one revision gave different outcomes, so single runs cannot place the change.")
        if disturbed := sum(each.run.disturbed for each in self.runs):
            notes.append(f"Other work disturbed {disturbed} of the {len(self.runs)} runs.")
        if not answer.span:
            found = replace(found, verdict="not reproduced", differences=self._differences())
        elif answer.is_confirmed and len(found.candidates) == 1:
            found = replace(found, verdict="found", culprit=found.candidates[0])
        else:
            found = replace(found, verdict="range")
        return replace(found, warnings=notes)

    def _as_slide(self, answer: Answer) -> Answer | None:
        """Halving finds where a rate passes its halfway mark. If that is no step, this range has most of the change."""
        symptom = self.symptom
        if not (symptom and symptom.metric and symptom.metric.judge == "rate" and answer.is_confirmed and answer.span):
            return None
        (good, bad), first = answer.span, self._first_runs()
        values = {index: symptom.value(shown) or 0.0 for index, (_, shown) in first.items()}

        def share(a: int, b: int) -> float:
            return (values[b] - values[a]) / (values[self._last] - values[0])

        if share(good, bad) >= LEAST_SHARE or symptom.contrast([(first[good][1], first[bad][1])]).verdict == "worse":
            return None
        spans = ((a, b) for a in first for b in first if a <= good and bad <= b and share(a, b) >= WHOLE_SHARE)
        a, b = min(spans, key=lambda span: span[1] - span[0])
        return Answer((a, b), False, [(first[a][0], first[b][0])])

    def _first_runs(self) -> dict[int, tuple[int, Shown]]:
        """By revision: the number of its first run that worked, and what that showed."""
        return {each.index: (number, each.shown) for number, each in [*enumerate(self.runs)][::-1] if each.shown}

    def _differences(self) -> dict[str, list[Any]]:
        """Apart from the commit: what differed across the alert, or else between the two ends."""
        ends = {each.index: each.run for each in self.runs if each.shown and each.index in (0, self._last)}
        own = causes.differences(ends[0], ends[self._last]) if len(ends) == 2 else {}
        found = differences_without_prompts(own if self.across_alert is None else self.across_alert)
        return {name: sides for name, sides in found.items() if name != "commit"}

    def finding(self, answer: Answer) -> Bisection:
        hashes, (good, bad) = [each.hash for each in self.commits], answer.span or (0, 0)
        found = Bisection(
            self.experiment.benchmark,
            hashes[0],
            hashes[-1],
            self.experiment.experiment_id,
            candidates=hashes[good + 1 : bad + 1],
            commits=self.commits[good + 1 : bad + 1][:MAX_LISTED],
            parent=hashes[good] if answer.span else None,
            skipped=[hashes[index] for index in sorted(self.skipped)],
            runs=len(self.runs),
            builds=sum(BUILD_SECONDS in each.run.facts for each in self.runs),
        )
        if not (symptom := self.symptom):
            return found
        metric = symptom.metric
        return replace(
            found,
            metric=symptom.key[0],
            label=metric.label if metric else symptom.key[0],
            at=symptom.key[1],
            unit=metric.unit if metric else "",
            is_check=not metric,
            change=self._change(symptom, answer.pairs if answer.span else self.end_pairs),
            other_steps=[[hashes[a], hashes[b]] for a, b in (*answer.other_steps, *self._other_outcomes(answer))],
            readings=[
                Reading(
                    each.run.run_id, each.index, hashes[each.index], symptom.value(each.shown) if each.shown else None
                )
                for each in self.runs
            ],
        )

    def _change(self, symptom: Symptom, numbers: Sequence[tuple[int, int]]) -> Change | None:
        both = ((self.runs[good].shown, self.runs[bad].shown) for good, bad in numbers)
        pairs = [(good, bad) for good, bad in both if good and bad and None not in map(symptom.value, (good, bad))]
        if not pairs or (found := symptom.contrast(pairs)).before is None or found.after is None:
            return None
        return Change(found.before, found.after, found.low, found.high, len(pairs))

    def _other_outcomes(self, answer: Answer) -> list[tuple[int, int]]:
        """The stretches beside the culprit over which the outputs also got worse."""
        symptom = self.symptom
        if not symptom or symptom.is_timing or not answer.is_confirmed or not answer.span:
            return []
        first = {index: shown for index, (_, shown) in self._first_runs().items()}
        beside = (0, answer.span[0]), (answer.span[1], self._last)
        return [(a, b) for a, b in beside if symptom.contrast([(first[a], first[b])]).verdict == "worse"]
