"""Judges stored runs. They were made at different times, so what counts is how much their series vary by run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from bench.analysis.contrasts import ALPHA, Contrast, Scale, of_stored_runs
from bench.analysis.failures import Count, count_of, of_failures, turned, without_outages
from bench.analysis.shifts import Observation
from bench.analysis.spread import Spread
from bench.analysis.timings import Rule, standing_level
from bench.config.load import Config
from bench.experiments.compare import judging, rows
from bench.experiments.compare.finding import Comparison
from bench.experiments.compare.gate import Gate, Role
from bench.experiments.measured import read_measured
from bench.history.pins import has_pin
from bench.history.workloads import main_workload
from bench.regressions import causes
from bench.regressions.judge import KnownMachines, counts, declared_benchmark, machine_factors, machines_of, rule_for
from bench.spec.display import when
from bench.spec.errors import InputError
from bench.spec.prompt_text import differences_without_prompts, without_server_words
from bench.spec.series import series_id
from bench.spec.suite import Metric
from storage.database import Database
from storage.queries import browsing, history, runs
from storage.records import MAIN_BRANCH, PENDING, Point, Result, Run

MIN_HISTORY = 5
ERROR_HISTORY = 10  # main's last runs, whose failed requests are counted together
_NO_HISTORY = f"it takes {MIN_HISTORY} other undisturbed runs on main to know the run-to-run spread"
_HAS_MOVED = "main has just moved, and its new level is not confirmed yet"
_MOVE_IS_SPREAD = "the series seems to have moved, which counts as spread until it is confirmed"
_DISTURBED = "a run was disturbed"
_OTHER_MACHINE = (
    "The two runs are from machines that differ in speed on main. The baseline's timings have been scaled to the "
    "candidate's machine."
)

MEASURE_NOW = (
    "Stored runs cannot settle this. To measure both variants in turns, which needs no history, run: inferwatch "
    "compare BENCHMARK --baseline VARIANT --candidate VARIANT"
)

JudgeStored = Callable[[Metric, Result, Result, Scale, float], Contrast]  # the last is its alpha


class _Main:
    """Main's history of one run's work. Each part is read once, since a sweep has many series."""

    def __init__(self, db: Database, run: Run, config: Config, other: "_Main | None" = None) -> None:
        """If the `other` side has the same workload, the two share what they read."""
        self.run, self.config, self.workload_id = run, config, main_workload(db, run.identity)
        self._db = db
        self._by_metric: dict[str, Mapping[str, list[tuple[Point, str | None]]]] = (
            other._by_metric if other and other.workload_id == self.workload_id else {}
        )

    @cached_property
    def benchmark(self) -> str:
        return declared_benchmark(self._db, self.workload_id, self.config) or self.run.benchmark

    @cached_property
    def machines(self) -> KnownMachines:
        return machines_of(self._db, self.run, self.workload_id)

    def points(self, result: Result) -> list[Point]:
        """Those of the result's series, with its confirmations."""
        if result.metric not in self._by_metric:
            all_series = history.series_of_workload(self._db, self.workload_id)
            sweep = [each.series_id for each in all_series if each.metric == result.metric]
            self._by_metric[result.metric] = browsing.points_of(self._db, sweep)
        stored = self._by_metric[result.metric].get(series_id(self.workload_id, result.metric, result.params), [])
        return [point for point, exclusion in stored if exclusion is None]


def compare_stored(
    db: Database, run_ids: Sequence[str], margin: str, config: Config, metrics: Sequence[str] = ()
) -> Comparison:
    """One run against main's history, or the second of two against the first."""
    gate = Gate.parse(margin, metrics)
    match run_ids:
        case [str(run_id)]:
            return _against_main(db, run_id, gate, config)
        case [str(baseline_id), str(candidate_id)]:
            return _two_runs(db, baseline_id, candidate_id, gate, config)
    raise InputError("runs is a list of one run id, or of the baseline's and the candidate's.")


def _two_runs(db: Database, baseline_id: str, candidate_id: str, gate: Gate, config: Config) -> Comparison:
    baseline, candidate = _finished(db, baseline_id), _finished(db, candidate_id)
    if baseline.suite != candidate.suite:
        raise InputError(f"the runs are of the suites {baseline.suite} and {candidate.suite}. Name two of one suite.")

    machine_notes, without = set[str](), {baseline_id, candidate_id}
    mains = (first := _Main(db, baseline, config)), _Main(db, candidate, config, first)

    def timing(metric: Metric, old: Result, new: Result, scale: Scale, alpha: float) -> Contrast:
        pasts = _past(mains[0], metric, old, without), _past(mains[1], metric, new, without)
        standing = [_level(*pasts[0])] * 2 if pasts[0] == pasts[1] else [_level(*each) for each in pasts]
        levels = [level for level, _ in standing]
        if not (levels[0] and levels[1]) or baseline.disturbed or candidate.disturbed:
            return Contrast("inconclusive", old.value, new.value, reason=_DISTURBED if all(levels) else _NO_HISTORY)
        before, after = old.value or 0.0, new.value or 0.0
        is_one_series = (mains[0].workload_id, old.params) == (mains[1].workload_id, new.params)
        if is_one_series and levels[0].mean and not math.isclose(ratio := levels[1].mean / levels[0].mean, 1):
            before *= ratio  # each level is that of its own run's machine
            machine_notes.add(_OTHER_MACHINE)
        contrast = of_stored_runs(before, after, (levels[0], levels[1]), scale, alpha)
        is_blurred = contrast.verdict == "inconclusive" and any(has_moved for _, has_moved in standing)
        return replace(contrast, reason=_MOVE_IS_SPREAD) if is_blurred else contrast

    def errors(metric: Metric, old: Result, new: Result, scale: Scale, alpha: float) -> Contrast:
        before, after = (count_of(each.value, each.n, metric.sign) for each in (old, new))
        if not before or not after:
            return timing(metric, old, new, scale, alpha)
        others = _failures_on_main(mains[0], metric, old, without, candidate)
        contrast = of_failures([before], [after], scale.margin, alpha, others and without_outages(others))
        return turned(contrast, metric.sign)

    empty = Comparison(candidate.benchmark, f"run {baseline_id}", f"run {candidate_id}", gate.margin)
    empty = replace(empty, basis="the two runs", warnings=_disturbed(baseline=baseline, candidate=candidate))
    found = _compared(db, empty, baseline, candidate, gate, timing, errors)
    if found.failed_checks and not found.error:
        failed = rows.failed_checks(read_measured(db, baseline), read_measured(db, candidate))
        shared = [f"The baseline is no better at a check: {each}" for each in found.failed_checks if each not in failed]
        found = replace(found, failed_checks=failed, warnings=[*found.warnings, *shared])
    return replace(found, warnings=[*found.warnings, *machine_notes])


def _against_main(db: Database, run_id: str, gate: Gate, config: Config) -> Comparison:
    """Timings against the level that main had before the run, and outputs against main's last run before it."""
    main = _Main(db, run := _finished(db, run_id), config)

    def timing(metric: Metric, old: Result, new: Result, scale: Scale, alpha: float) -> Contrast:
        level, has_moved = _level(*_past(main, metric, new, {run_id}, run))
        if not level or has_moved or run.disturbed:
            reason = _NO_HISTORY if not level else _HAS_MOVED if has_moved else _DISTURBED
            return Contrast("inconclusive", old.value, new.value, reason=reason)
        return of_stored_runs(level.mean, new.value or 0.0, (level, level), scale, alpha, level.runs)

    def errors(metric: Metric, old: Result, new: Result, scale: Scale, alpha: float) -> Contrast:
        recent = _failures_on_main(main, metric, new, {run_id}, run)
        if not recent or not (after := count_of(new.value, new.n, metric.sign)):
            return timing(metric, old, new, scale, alpha)
        contrast = turned(of_failures(without_outages(recent), [after], scale.margin, alpha), metric.sign)
        main_fails_too = recent[-1] not in without_outages(recent) and recent[-1].rate >= after.rate / 2
        if contrast.verdict == "worse" and main_fails_too:
            return replace(contrast, verdict="inconclusive", reason=_HAS_MOVED, is_suspect=True)
        return contrast

    empty = Comparison(run.benchmark, "main's history", f"run {run_id}", gate.margin)
    before, precedes = (None, run.place) if run.branch == MAIN_BRANCH else (run.started_at, None)
    last = runs.last_of_workload(db, main.workload_id, before, precedes=precedes)
    if not last:
        missing = "Main has no earlier run of the same work on the same hardware. Run the benchmark on main first."
        return _with_state(db, replace(empty, warnings=([missing] if run.status == "succeeded" else [])), [run])
    empty = replace(empty, basis=f"main's runs up to {when(last.started_at)}", warnings=_disturbed(candidate=run))
    return _compared(db, empty, last, run, gate, timing, errors)


def _disturbed(**sides: Run) -> list[str]:
    return [
        f"The {side}, run {run.run_id}, was disturbed, so its timings are not judged."
        for side, run in sides.items()
        if run.disturbed
    ]


def _finished(db: Database, run_id: str) -> Run:
    if not (run := runs.find(db, run_id)):
        raise InputError(f"there is no run {run_id!r}. The Runs page and the view `runs` list them.")
    if run.status in PENDING:
        raise InputError(f"the run {run_id} is {run.status}. Try again when it has finished.")
    return run


def _with_state(db: Database, found: Comparison, compared: list[Run]) -> Comparison:
    """The candidate comes last."""
    ended = (
        f"The run {run.run_id} has the status {run.status}. {without_server_words(run.error or '')}"
        for run in compared
        if run.status != "succeeded"
    )
    failed = [check.message for check in runs.checks(db, compared[-1].run_id) if not check.passed]
    return replace(
        found, error=next(ended, "").strip() or None, failed_checks=failed, run_ids=[r.run_id for r in compared]
    )


def _compared(
    db: Database, empty: Comparison, baseline: Run, candidate: Run, gate: Gate, timing: JudgeStored, errors: JudgeStored
) -> Comparison:
    if (found := _with_state(db, empty, [baseline, candidate])).error:
        return found
    if pruned := [run for run in (baseline, candidate) if run.pruned and has_pin(run)]:
        return replace(found, warnings=[f"The outputs of {pruned[0].run_id} have been pruned. Name a later run."])
    sides = [read_measured(db, run) for run in (baseline, candidate)]
    metrics = rows.metrics_of(sides)
    gate.check(metrics.values())
    roles, used_spread = gate.roles(metrics.values()), list[bool]()
    old, new = (
        _converted(run, results, metrics, roles)
        for run, results in zip((baseline, candidate), rows.paired(sides, sides[0]), strict=True)
    )

    def varying(metric: Metric, key: rows.Key, scale: Scale, alpha: float) -> Contrast:
        if metric.guard == "errors":
            return errors(metric, old[key], new[key], scale, alpha)
        if roles[metric.name] == "other" and metric.sign * ((new[key].value or 0.0) - (old[key].value or 0.0)) <= 0:
            return Contrast("no worse")  # which saves reading the series
        contrast = timing(metric, old[key], new[key], scale, alpha)
        used_spread.append(contrast.low is not None)
        return contrast

    found = judging.judge(gate, metrics, [(old, new)], varying, ALPHA).applied_to(found)
    is_open = any(
        row.counts and row.verdict == "inconclusive" and judging.varies(metrics[row.metric]) for row in found.rows
    )
    return replace(
        found,
        basis=found.basis + (", and the run-to-run spread on main" if any(used_spread) else ""),
        warnings=[*found.warnings, *([MEASURE_NOW] if is_open and found.verdict == "inconclusive" else [])],
        differences=differences_without_prompts(causes.differences(baseline, candidate)),
    )


def _converted(
    run: Run, results: dict[rows.Key, Result], metrics: dict[str, Metric], roles: Mapping[str, Role]
) -> dict[rows.Key, Result]:
    """The results that have a role, in their metrics' units. One that does not count is left out if it cannot be."""
    found = {}
    for key, result in results.items():
        try:
            factor = rows.conversion(run, metrics[key[0]])
        except InputError:
            if roles.get(key[0], "other") != "other":
                raise
        else:
            found[key] = result if result.value is None else replace(result, value=factor * result.value)
    return found


def _failures_on_main(main: _Main, metric: Metric, result: Result, without: set[str], until: Run) -> list[Count]:
    """Of the last runs of the result's series. Empty unless all of them have counts."""
    factor, points = rows.conversion(main.run, metric), main.points(result)
    earlier = [p for p in points if not p.is_confirmation and p.run_id not in without and _precedes(p, until)]
    found = [count_of(factor * each.value, each.n, metric.sign) for each in earlier[-ERROR_HISTORY:]]
    return [*filter(None, found)] if all(found) else []


def _precedes(point: Point, run: Run) -> bool:
    """A run on main follows older code. A branch run follows all that main had when the run began."""
    return point.place < run.place if run.branch == MAIN_BRANCH else point.started_at < run.place[1]


def _past(
    main: _Main, metric: Metric, result: Result, without: set[str], until: Run | None = None
) -> tuple[list[Observation], Rule]:
    """The result's series on main as the run's machine would have measured it, and how it is judged."""
    factor = rows.conversion(main.run, metric)
    points = [
        point
        for point in main.points(result)
        if counts(point, metric) and point.run_id not in without and (not until or _precedes(point, until))
    ]
    observations = [
        Observation(point.started_at.timestamp(), factor * point.value / of_machine, not point.is_confirmation)
        for point, of_machine in zip(points, machine_factors(main.run, main.machines, points), strict=True)
    ]
    return observations, rule_for(main.benchmark, metric, main.config, 1)


def _level(observations: Sequence[Observation], rule: Rule) -> tuple[Spread | None, bool]:
    """The level of a series, if it has the history; and whether it has left that."""
    if sum(each.is_point for each in observations) < MIN_HISTORY:
        return None, False
    return standing_level(observations, rule)
