"""The strategy that runs two variants in pairs, and adds pairs until there is a verdict.

Every turn is a whole run, with a fresh process. Two starts of one program differ by more than two timings inside one,
so no start of a launched server serves two pairs. Variants that use the same server share its start within a pair.
"""

import random
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from bench.analysis.contrasts import alpha_between, looks
from bench.experiments.compare import judging, rows
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.gate import Gate
from bench.experiments.compare.pairing import Pairs, is_out_of_time, time_limit, what_changed, with_short_tails
from bench.experiments.compare.request import DEFAULT_PAIRS
from bench.experiments.strategy import Finished, Measure, Measured, WrongSetup
from bench.regressions import causes
from bench.scheduling.request import RunRequest
from bench.spec.display import count
from bench.spec.prompt_text import differences_without_prompts, without_server_words
from bench.spec.suite import Metric
from storage.records import Experiment, Run, Status

ARMS = ("baseline", "candidate")
# What may be spent on the first pair. That settles outputs, and errors only if very many requests failed.
FIRST_PAIR_ALPHA = 1e-5

Preparing = Literal["once", "once each", "at each switch"]


@dataclass(frozen=True)
class Plan:
    baseline: str  # in words
    candidate: str
    margin: float
    max_pairs: int = DEFAULT_PAIRS
    max_seconds: float | None = None
    is_gate: bool = False  # then it is enough to know that the candidate is no worse
    preparing: Preparing = "once"  # when the arms' environments are prepared
    metrics: dict[str, float | None] = field(default_factory=dict)  # those chosen, with their own margins
    shares_start: bool = False  # the two runs of a pair use one start of their server
    follows: str | None = None  # the run whose worker and hardware to keep
    needs_quiet: bool = True  # false: disturbed pairs count too. Their random order keeps the verdict fair.


class Compare:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._plan = experiment, Plan(**experiment.plan)
        plan = self._plan
        self._found = Comparison(
            experiment.benchmark, plan.baseline, plan.candidate, plan.margin, experiment_id=experiment.experiment_id
        )
        self._runs: list[Run] = []
        self._unpaired: tuple[list[Measured], list[Measured]] = [], []  # by arm
        self._first: list[Measured] = []  # the first pair, which decides about outputs
        self._gate, self._metrics = Gate(plan.margin, plan.metrics), dict[str, Metric]()
        self._pairs = Pairs()
        self._tested = 0  # how many undisturbed pairs there were at the last test
        self._judged: judging.Judged | None = None
        self._finished: Finished | None = None

    @property
    def _rounds(self) -> int:
        return len(self._pairs.all)

    def ask(self, moment: datetime) -> Measure | Finished:
        if self._finished:
            return self._finished
        if any(self._unpaired):
            arm = 1 if self._unpaired[0] else 0
        else:  # random, and yet the same after a restart
            arm = random.Random(f"{self._experiment.experiment_id} {self._rounds}").randrange(2)
        message = f"Round {self._rounds + 1} of at most {self._plan.max_pairs}: the {ARMS[arm]}"
        follows = self._runs[-1].run_id if self._runs else self._plan.follows
        request = RunRequest(**self._experiment.variants[arm])
        keep_server = self._plan.shares_start and not any(self._unpaired)
        return Measure(request, message, follows=follows, prepare=self._must_prepare(arm), keep_server=keep_server)

    def tell(self, measured: Measured) -> None:
        self._runs.append(run := measured.run)
        if run.status != "succeeded":
            how = f"failed: {without_server_words(run.error)} (Run {run.run_id})" if run.error else "was cancelled."
            status: Status = "cancelled" if run.status == "cancelled" else "failed"
            error = f"A run of the {run.labels['arm']} {how}"
            self._finished = replace(self._finish(verdict="inconclusive", error=error), status=status, error=error)
            return
        self._unpaired[ARMS.index(run.labels["arm"])].append(measured)
        if all(self._unpaired):
            self._add_pair([side.pop(0) for side in self._unpaired])

    def deadline(self) -> datetime | None:
        return time_limit(self._runs, self._plan.max_seconds)

    def give_up(self, status: Status, reason: str) -> Finished:
        return replace(self._finish(verdict="inconclusive", error=reason, is_stopped=True), status=status, error=reason)

    def _must_prepare(self, arm: int) -> bool:
        earlier = [run.labels["arm"] for run in self._runs]
        if self._plan.preparing == "once":
            return not earlier
        return ARMS[arm] not in (earlier if self._plan.preparing == "once each" else earlier[-1:])

    def _add_pair(self, both: list[Measured]) -> None:
        self._first = self._first or both
        self._metrics = self._metrics or rows.metrics_of(both)
        pair = rows.paired([with_short_tails(each, self._metrics) for each in both], self._first[0])
        self._pairs.add(pair, is_disturbed=self._plan.needs_quiet and any(each.run.disturbed for each in both))
        if self._rounds == 1:
            self._describe_variants()
        if change := _what_changed(self._first, both):
            self._finished = self._finish(verdict="inconclusive", rows=[], not_judged={}, warnings=[change])
            return
        failed = [*self._found.failed_checks, *rows.failed_checks(*both)]
        self._found = replace(self._found, failed_checks=list(dict.fromkeys(failed)))
        pairs, most, is_last = len(self._pairs.quiet), self._plan.max_pairs, self._is_out_of_budget()
        if is_last or (pairs > self._tested and pairs in looks(most)):
            if pairs > self._tested or not self._tested:
                self._judge(alpha_between(self._tested, most if is_last else pairs, most))
                self._tested = pairs
        elif self._rounds == 1:  # the outputs are known already, and may be all that it takes
            self._judge(FIRST_PAIR_ALPHA)
        else:
            return
        if is_last or self._found.failed_checks or self._is_settled():
            self._finished = self._conclude()

    def _is_out_of_budget(self) -> bool:
        return self._rounds >= self._plan.max_pairs or is_out_of_time(self._runs, self._rounds, self._plan.max_seconds)

    def _describe_variants(self) -> None:
        (old, new), roles = self._pairs.all[0], self._gate.roles(self._metrics.values())
        if not any(roles.get(name, "other") != "other" for name, _ in old.keys() & new.keys()):
            raise WrongSetup(
                "the variants have no result to judge at the same parameters. Give both the same sweep, or one value "
                "each, and choose only metrics that these settings measure."
            )
        baseline, candidate = (replace(each.run, labels={}, workload_id=None) for each in self._first)
        differences = causes.differences(baseline, candidate)
        warnings = [f"The baseline fails a check: {each.message}" for each in self._first[0].checks if not each.passed]
        self._found = replace(self._found, differences=differences_without_prompts(differences), warnings=warnings)

    def _judge(self, alpha: float) -> None:
        self._judged = judging.judge(self._gate, self._metrics, self._pairs.all, self._pairs.contrast, alpha)
        self._found = self._judged.applied_to(self._found)

    def _is_settled(self) -> bool:
        """Whether more pairs are unlikely to change the overall verdict."""
        assert self._judged
        verdict, unsettled = self._judged.verdict, self._judged.unsettled
        is_enough = self._plan.is_gate or verdict == "better"
        return verdict == "worse" or not ("inconclusive" in unsettled if is_enough else unsettled)

    def _conclude(self) -> Finished:
        found, rounds, pairs = self._found, count(self._rounds, "pair"), len(self._pairs.quiet)
        verdict, warnings = found.verdict, list(found.warnings)
        if self._rounds > pairs:
            warnings.append(f"{self._rounds - pairs} of {rounds} were disturbed, and their timings are left out.")
        if verdict == "inconclusive" and not found.failed_checks and not self._is_settled():
            warnings.append("The budget ran out. Raise --max-pairs, --max-time or --margin, or use a quieter machine.")
        basis = f"{rounds} of runs, each in random order"
        return self._finish(verdict=verdict, pairs=pairs, basis=basis, warnings=warnings)

    def _finish(self, **fields: Any) -> Finished:
        found = replace(self._found, run_ids=[run.run_id for run in self._runs], **fields)
        return Finished(found.verdict, asdict(found))


def _what_changed(first: Sequence[Measured], latest: Sequence[Measured]) -> str | None:
    for arm, old, new in zip(ARMS, (each.run for each in first), (each.run for each in latest), strict=True):
        if changed := what_changed(old, new):
            return (
                f"The {arm}'s {changed} changed between its runs {old.run_id} and {new.run_id}. Compare again "
                "when nothing else changes it."
            )
    return None
