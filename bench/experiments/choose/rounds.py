"""The strategy that runs all options in rounds, until more rounds would not change the frontier.

A round has each option's timed benchmarks, with the options in random order. The first round also has the benchmarks
of outputs, which need one run. An option's benchmarks share one start of a launched server, and a round begins with the
option that ended the last, on the same start. The intervals allow for that.
"""

import random
from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from itertools import combinations, permutations
from typing import NamedTuple

from bench.analysis.contrasts import FIRST_LOOK, alpha_between, looks
from bench.experiments.choose.axes import pick_axes
from bench.experiments.choose.contest import Contest, Turn
from bench.experiments.choose.finding import Choice, Option
from bench.experiments.choose.frontier import Duel, beaten
from bench.experiments.choose.sentence import in_one_sentence
from bench.experiments.compare import rows
from bench.experiments.compare.gate import Gate
from bench.experiments.compare.pairing import is_out_of_time, time_limit, what_changed
from bench.experiments.strategy import Finished, Measure, Measured
from bench.scheduling.request import RunRequest
from bench.spec.display import count
from bench.spec.prompt_text import without_server_words
from storage.records import Experiment, Run, Status


@dataclass(frozen=True)
class Plan:
    """The experiment's variants are the first option's benchmarks, then the second's, and so on."""

    options: list[str]  # in words
    benchmarks: list[str]
    timed: list[bool]  # for each benchmark: whether it runs in every round
    margin: float
    max_rounds: int
    launches: list[int | None]  # for each variant: those with the same number can use one start of a server
    needs_fresh_start: list[bool]  # for each variant: the server's cache could flatter its timings
    max_seconds: float | None = None
    metrics: dict[str, float | None] = field(default_factory=dict)  # those chosen, with their own margins
    prepares_at_each_switch: bool = False  # of the environment, since some are prepared in the same place
    prices: dict[str, float] = field(default_factory=dict)
    currency: str = ""


class _Step(NamedTuple):
    option: int
    benchmark: int


class Choose:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._plan = experiment, Plan(**experiment.plan)
        self._runs: list[tuple[_Step, Run]] = []
        self._turns: dict[_Step, list[Turn]] = defaultdict(list)
        self._errors: dict[_Step, str] = {}  # these steps are not tried again
        self._round = self._start = self._tested = 0  # _tested: how many rounds there were at the last look
        self._todo = self._steps(0, None)  # in this round
        self._finished: Finished | None = None

    def ask(self, moment: datetime) -> Measure | Finished:
        if self._finished:
            return self._finished
        plan, step = self._plan, self._todo[0]
        rounds = f"Round {self._round + 1} of at most {plan.max_rounds}: " if any(plan.timed) else ""
        return Measure(
            RunRequest(**self._experiment.variants[self._variant(step)]),
            f"{rounds}{plan.benchmarks[step.benchmark]} on {plan.options[step.option]}",
            follows=next((run.run_id for _, run in reversed(self._runs) if run.worker), None),
            prepare=self._must_prepare(step),
            keep_server=self._keeps_server(),
        )

    def tell(self, measured: Measured) -> None:
        run, is_kept = measured.run, measured.run.status == "succeeded" and self._keeps_server()
        step = self._todo.pop(0)
        self._runs.append((step, run))
        if run.status == "cancelled":
            self._finished = self.give_up("cancelled", "It was cancelled.")
            return
        if error := self._fault(step, run):
            is_first = not any(each.option == step.option for each in self._turns)  # its server may never start
            benchmarks = range(len(self._plan.benchmarks)) if is_first else [step.benchmark]
            self._errors |= {_Step(step.option, each): error for each in benchmarks}
            self._todo = [each for each in self._todo if each not in self._errors]
        else:
            self._turns[step].append(Turn(measured, self._round, self._start))
        self._start += 0 if is_kept else 1
        if not self._todo:
            self._end_round(step.option if is_kept else None)

    def deadline(self) -> datetime | None:
        return time_limit([run for _, run in self._runs], self._plan.max_seconds)

    def give_up(self, status: Status, reason: str) -> Finished:
        """What was measured is kept. It is judged with what the last look may spend."""
        if self._finished:
            return self._finished
        found, _ = self._look(is_last=True)
        return Finished("inconclusive", asdict(replace(found, error=reason)), status, reason)

    # What runs next

    def _variant(self, step: _Step) -> int:
        return step.option * len(self._plan.benchmarks) + step.benchmark

    def _steps(self, number: int, first: int | None) -> list[_Step]:
        """Those of a round. `first` is the option whose server is still running."""
        plan = self._plan
        order = list(range(len(plan.options)))
        random.Random(f"{self._experiment.experiment_id} {number}").shuffle(order)  # the same after a restart
        order.sort(key=lambda option: option != first)
        launches = [plan.launches[self._variant(_Step(option, 0))] for option in order]
        places = [place if own is None else launches.index(own) for place, own in enumerate(launches)]
        steps = []
        for _, _, option in sorted(zip(places, range(len(order)), order, strict=True)):  # those of one server in a row
            own = [_Step(option, each) for each, is_timed in enumerate(plan.timed) if is_timed or not number]
            steps += sorted(
                own, key=lambda s: (not plan.needs_fresh_start[self._variant(s)], not plan.timed[s.benchmark])
            )
        return [step for step in steps if step not in self._errors]

    def _keeps_server(self) -> bool:
        """Whether the step after the next one is to use the same start."""
        plan, (step, *rest) = self._plan, self._todo
        # A few rounds can give a verdict only if each has starts of its own.
        if not rest and plan.max_rounds >= FIRST_LOOK and self._round + 1 not in looks(plan.max_rounds):
            rest = self._steps(self._round + 1, step.option)
            if len({plan.launches[self._variant(each)] for each in rest}) < 2:  # or one start would serve every round
                return False
        own = plan.launches[self._variant(step)]
        following = [self._variant(each) for each in rest[:1]]
        return own is not None and any(plan.launches[x] == own and not plan.needs_fresh_start[x] for x in following)

    def _must_prepare(self, step: _Step) -> bool:
        def environment(of: _Step) -> object:
            return self._experiment.variants[self._variant(of)]["settings"].get("environment")

        earlier = self._runs[-1:] if self._plan.prepares_at_each_switch else self._runs
        return not any(run.status == "succeeded" and environment(each) == environment(step) for each, run in earlier)

    def _fault(self, step: _Step, run: Run) -> str | None:
        benchmark = self._plan.benchmarks[step.benchmark]
        if run.status != "succeeded":
            return f"Its run of {benchmark} failed. {without_server_words(run.error or '')}".strip()
        if step in self._turns and (changed := what_changed(self._turns[step][0].measured.run, run)):
            return f"Its {changed} changed before the run {run.run_id}, so its later runs of {benchmark} are left out."
        return None

    # What has been found

    def _end_round(self, kept: int | None) -> None:
        self._round += 1
        plan, self._todo = self._plan, self._steps(self._round, kept)
        missing = [
            name for place, name in enumerate(plan.benchmarks) if all(each.benchmark != place for each in self._turns)
        ]
        if missing:  # the fault is then hardly an option's, and more rounds would only delay its correction
            self._finished = self.give_up("failed", f"No option could run {missing[0]}.")
            return
        is_late = is_out_of_time([run for _, run in self._runs], self._round, plan.max_seconds)
        is_last = is_late or not self._todo or self._round >= plan.max_rounds
        if not is_last and self._round not in looks(plan.max_rounds):
            return
        found, is_settled = self._look(is_last=is_last)
        self._tested = self._round
        if is_last or is_settled:
            advice = "Raise --max-rounds, --max-time or --margin, or use a quieter machine."
            warnings = [] if is_settled else [f"More rounds might tell more of the options apart. {advice}"]
            is_alone = sum(each.on_frontier for each in found.options) == 1 < len(found.measured)
            verdict = "one best" if is_alone else "several" if is_settled and found.measured[1:] else "inconclusive"
            self._finished = Finished(verdict, asdict(replace(found, warnings=[*found.warnings, *warnings])))

    def _look(self, *, is_last: bool) -> tuple[Choice, bool]:
        """Also whether more rounds are unlikely to change the frontier, or which option on it is the fastest."""
        plan, most = self._plan, self._plan.max_rounds
        alpha, gate = (
            alpha_between(self._tested, most if is_last else self._round, most),
            Gate(plan.margin, plan.metrics),
        )
        contests = [
            Contest(
                name,
                {step.option: own for step, own in self._turns.items() if step.benchmark == place},
                gate,
                plan.prices,
                plan.currency,
            )
            for place, name in enumerate(plan.benchmarks)
        ]
        options = [self._option(place, contests) for place in range(len(plan.options))]
        measured = [place for place, each in enumerate(options) if each.results]
        duels = {}
        for old, new in permutations(measured, 2):
            is_flawed = bool(
                options[new].error or options[new].failed_checks.keys() - options[old].failed_checks.keys()
            )
            duels[old, new] = sum((each.duel(old, new, alpha) for each in contests), Duel([], is_ruled_out=is_flawed))
        gone = beaten(measured, duels)
        for place in measured:
            winners = [plan.options[each] for each in gone.get(place, ())]
            options[place] = replace(options[place], on_frontier=not winners, beaten_by=winners)
        metrics = [metric for each in contests for metric in each.metrics()]
        found = Choice(
            plan.benchmarks,
            plan.margin,
            options,
            axes=pick_axes([options[place].results for place in measured], metrics, plan.metrics) if measured else [],
            rounds=self._round,
            hardware=list(
                dict.fromkeys(run.hardware for step, run in self._runs if run.hardware and plan.timed[step.benchmark])
            ),
            warnings=self._warnings(),
            experiment_id=self._experiment.experiment_id,
        )
        speeds = [place for place in found.axes[:1] if found.figures[place].kind == "speed"]
        is_open = any(
            duels[one, other].is_open
            or duels[other, one].is_open
            or any(duels[one, other].verdicts[place] in ("inconclusive", "no worse") for place in speeds)
            for one, other in combinations(
                [each for each in measured if each not in gone and not options[each].error], 2
            )
        )
        return replace(found, sentence=in_one_sentence(found, duels)), not is_open

    def _option(self, place: int, contests: list[Contest]) -> Option:
        turns = [turn for step, own in self._turns.items() if step.option == place for turn in own]
        checks = (check for turn in turns for check in turn.measured.checks)
        errors = dict.fromkeys(error for step, error in self._errors.items() if step.option == place)
        return Option(
            self._plan.options[place],
            [figure for each in contests for figure in each.figures(place)] if turns else [],
            failed_checks={each.name: each.message for each in checks if rows.is_unmet(each)},
            error=" ".join(errors) or None,
            run_ids=[run.run_id for step, run in self._runs if step.option == place],
        )

    def _warnings(self) -> list[str]:
        """Of disturbed timings; and those of the benchmarks of outputs, which say how far their one run holds."""
        plan, found = self._plan, dict[str, list[str]]()
        timed = [turn.measured.run for step, own in self._turns.items() if plan.timed[step.benchmark] for turn in own]
        for step, own in sorted(self._turns.items()):
            for warning in () if plan.timed[step.benchmark] else own[0].measured.run.warnings:
                text = f"{plan.benchmarks[step.benchmark]}: {without_server_words(warning)}"
                found.setdefault(text, []).append(plan.options[step.option])
        warnings = [f"{', '.join(names)}, {text}" for text, names in found.items()]
        if disturbed := sum(run.disturbed for run in timed):
            warnings.append(
                f"Other work disturbed {disturbed} of {count(len(timed), 'timed run')}, and those decide nothing."
            )
        return warnings
