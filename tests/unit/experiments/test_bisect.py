"""The strategy of a bisection, on simulated runs."""

from dataclasses import asdict
from itertools import repeat

import numpy as np
import pytest

from bench.experiments.bisect.finding import Bisection
from bench.experiments.bisect.strategy import Bisect, Plan
from bench.experiments.strategy import Measure, Measured, WrongSetup
from bench.scheduling.request import RunRequest
from scripts.simulate_bisection import bisect, slowness
from storage.records import Check, Commit, Detail, Experiment, Result, Run, now


def noise(machine="clean", seed=0):
    return slowness(machine, 0.02, np.random.default_rng(seed))


@pytest.mark.parametrize("machine", ["clean", "rough", "two speeds"])
@pytest.mark.parametrize("culprit", [1, 11, 16])
def test_a_step_is_named_with_its_size(machine, culprit):
    found = bisect(16, {culprit: 0.1}, noise(machine, culprit), 0.12)
    assert (found.verdict, found.culprit, found.parent) == ("found", str(culprit), str(culprit - 1))
    assert found.change.low < 0.1 * found.change.before < found.change.high


@pytest.mark.parametrize("steps", [{}, {5: -0.2}])
def test_a_bad_end_that_is_no_worse_is_not_reproduced(steps):
    found = bisect(16, steps, noise("rough"), 0.1)
    assert (found.verdict, found.candidates, found.builds) == ("not reproduced", [], 2)


def test_it_goes_round_a_commit_that_does_not_build():
    found = bisect(16, {12: 0.2}, noise(), None, broken=[7, 8, 9])
    assert (found.culprit, "8" in found.skipped) == ("12", True)


def test_a_step_beside_a_commit_that_does_not_build_ends_in_a_range():
    found = bisect(16, {9: 0.2}, noise(), None, broken=[8])
    assert (found.verdict, found.culprit, found.candidates) == ("range", None, ["8", "9"])


@pytest.mark.parametrize("culprit", [5, 60])
def test_it_goes_round_a_long_stretch_that_does_not_build(culprit):
    found = bisect(64, {culprit: 0.2}, noise(), None, broken=range(15, 50))
    assert (found.culprit, len(found.skipped) < 8) == (str(culprit), True)


def test_a_step_in_a_long_stretch_that_does_not_build_ends_in_a_range():
    found = bisect(64, {30: 0.2}, noise(), None, broken=range(15, 50))
    assert (found.verdict, found.error) == ("range", None)
    assert "30" in found.candidates
    assert len(found.candidates) < 45


def test_an_end_that_does_not_build_stops_it():
    found = bisect(16, {9: 0.2}, noise(), None, broken=[16])
    assert (found.verdict, found.runs) == (None, 2)
    assert found.error.startswith("A run of the bad revision failed")


def test_a_second_step_is_told_with_its_range():
    found = bisect(32, {8: 0.2, 25: 0.2}, noise(), None)
    ((good, bad),) = found.other_steps
    assert int(good) < ({8, 25} - {int(found.culprit)}).pop() <= int(bad)


def test_out_of_runs_it_gives_a_range_that_holds_the_step():
    found = bisect(64, {40: 0.2}, noise(), 0.2, max_runs=7)
    assert (found.verdict, found.runs, "40" in found.candidates) == ("range", 7, True)
    assert len(found.candidates) < 64


def test_a_slow_slide_is_blamed_on_no_commit():
    assert bisect(32, dict.fromkeys(range(1, 33), 0.005), noise(), None, max_runs=120).verdict == "range"


def test_runs_without_noise_name_the_commit():
    assert bisect(16, {3: 0.3}, repeat(0.0), None).culprit == "3"


def strategy_for(suite="stub", commits=64, **plan):
    revisions = [asdict(Commit(str(index))) for index in range(commits + 1)]
    variants = [asdict(RunRequest(suite))]
    return Bisect(Experiment("id", "bisection", "b", "cli", now(), asdict(Plan(revisions, 240, **plan)), variants))


def drive(strategy, reports, suite="stub"):
    """`reports` gives the other fields of a commit's Measured. Returns the finding, and all that was told."""
    told = []
    while isinstance(step := strategy.ask(now()), Measure):
        run = Run(str(len(told)), "b", suite, "cli", {}, now(), "succeeded", commit=step.request.commit)
        told.append(Measured(run, **reports(int(run.commit))))
        strategy.tell(told[-1])
    return Bisection.from_json(step.finding), told


def test_a_failed_check_takes_few_runs():
    found, _ = drive(strategy_for(), lambda index: {"checks": [Check("exact", index < 23, "")]})
    assert (found.culprit, found.metric, found.runs) == ("23", "exact", 15)


def test_a_check_that_fails_by_chance_blames_no_commit():
    rng = np.random.default_rng(1)

    def reports(index):
        return {"checks": [Check("exact", not index or rng.random() < 0.4, "")]}

    assert sum(bool(drive(strategy_for(commits=16), reports)[0].culprit) for _ in range(300)) <= 3


def test_a_lower_accuracy_is_found_past_a_commit_that_changed_one_answer():
    def reports(index):
        cases = {str(case): float(case >= (20 if index >= 40 else index >= 10)) for case in range(50)}
        return {"results": [Result("accuracy", sum(cases.values()) / 50, n=50, cases=cases)]}

    found, _ = drive(strategy_for(), reports)
    assert (found.culprit, found.other_steps, found.runs) == ("40", [], 15)


def test_an_accuracy_that_slides_is_blamed_on_no_commit():
    def reports(index):
        cases = {str(case): float(case >= index) for case in range(100)}
        return {"results": [Result("accuracy", sum(cases.values()) / 100, n=100, cases=cases)]}

    found, _ = drive(strategy_for(), reports)
    assert (found.verdict, found.change.high < 0) == ("range", True)


@pytest.mark.parametrize("metric", ["mean_kl", "top1_agreement", None])
def test_a_loss_of_fidelity_is_found_although_runs_differ_a_little(metric):
    rng = np.random.default_rng(0)

    def reports(index):
        distances = rng.uniform(0.5, 1.5, 30) * (0.1 if index >= 40 else 0.001)
        by_metric = {"mean_kl": distances, "top1_agreement": 1 - distances}
        cases = {name: dict(zip(map(str, range(30)), each, strict=True)) for name, each in by_metric.items()}
        return {"results": [Result(name, each.mean(), n=30, cases=cases[name]) for name, each in by_metric.items()]}

    found, _ = drive(strategy_for("fidelity", metric=metric), reports, "fidelity")
    assert (found.culprit, found.other_steps, found.runs) == ("40", [], 15)


def test_changed_outputs_are_held_to_those_of_the_good_commit():
    def reports(index):
        texts = {"a": "x" if index < 30 else "y", "b": "x" if index < 50 else "y"}
        data = ({"output": text, "tokens": "hidden"} for text in texts.values())
        return {"details": [Detail(case, "greedy", "transcript", each) for case, each in zip(texts, data, strict=True)]}

    found, _ = drive(strategy_for("numerics"), reports, "numerics")
    assert (found.culprit, found.metric) == ("30", "baseline_agreement")


def timings(index, rng):
    speed, latency = 100 * rng.normal(1, 0.02), (12 if index >= 9 else 10) * rng.normal(1, 0.02)
    return {"results": [Result("speed", speed), Result("latency_ms", latency)]}


def test_without_a_metric_it_follows_the_one_that_is_worse():
    rng = np.random.default_rng(0)
    found, _ = drive(strategy_for(commits=16), lambda index: timings(index, rng))
    assert (found.culprit, found.metric) == ("9", "latency_ms")


def test_after_a_restart_it_takes_the_same_steps():
    rng = np.random.default_rng(0)
    found, told = drive(strategy_for(commits=16), lambda index: timings(index, rng))
    again = strategy_for(commits=16)
    for measured in told:
        again.tell(measured)
    assert Bisection.from_json(again.ask(now()).finding) == found


def test_a_metric_that_the_runs_lack_is_refused_after_two_runs():
    with pytest.raises(WrongSetup, match=r"do not both measure sped\. The good one has: speed"):
        drive(strategy_for(metric="sped"), lambda _: {"results": [Result("speed", 1.0)]})
