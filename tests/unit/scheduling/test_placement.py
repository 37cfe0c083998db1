"""Which worker takes a run, on descriptions alone."""

from dataclasses import replace

import pytest

from bench.runner.gpus import Gpu
from bench.runner.locks import Waiting
from bench.scheduling.placement import Unfit, asks_the_same, kinds_for, place, without_unfit_companions
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import new_run, resolve
from bench.scheduling.workers import Worker, method_of
from bench.spec.errors import InputError
from bench.spec.needs import Needs
from tests.support.helpers import FIRST_NIGHT, NO_CONFIG, configured


def worker(name, *gpus, **more):
    methods = {"stub": [1], "throughput": method_of("throughput")}
    cards = tuple(Gpu(index, f"GPU-{index}", "1", *gpu) for index, gpu in enumerate(gpus))
    return replace(Worker(name, "Xeon, 8 cores", 64, cards, methods=methods), **more)


A10, A100, H100 = ("NVIDIA A10", 24.1), ("NVIDIA A100-SXM4-80GB", 85.9), ("NVIDIA H100 PCIe", 85.5)
HOME, SMALL = worker("home", is_local=True), worker("small", A10, tags=("quiet", "lab"))
LARGE, OTHER = worker("large", A100, A100, H100, memory_gb=512), worker("other", H100)
FLEET = [HOME, SMALL, LARGE, OTHER]


def queued(needs=None, suite="stub", **settings):
    return resolve(RunRequest(suite, settings=settings, needs=needs or {}), NO_CONFIG, "cli")


def takers(run, workers=FLEET, previous=None):
    placed = place(run, workers, previous, {})
    return placed.reason if isinstance(placed, Waiting) else [(each.worker.name, len(each.gpus)) for each in placed]


@pytest.mark.parametrize(
    ("needs", "settings", "expected"),
    [
        ({}, {}, [("small", 1), ("large", 2), ("large", 1), ("other", 1)]),
        ({}, {"device": "cpu"}, [("home", 0), ("small", 0), ("large", 0), ("other", 0)]),
        ({}, {"gpus": 2}, [("large", 2)]),
        ({}, {"gpus": 3}, [("large", 3)]),
        ({"gpu": "a10"}, {}, [("small", 1)]),
        ({"gpu": "A100 80GB"}, {}, [("large", 2)]),
        ({"gpu_memory_gb": 80, "memory_gb": 100}, {}, [("large", 2), ("large", 1)]),
        ({"tags": ["lab", "quiet"]}, {}, [("small", 1)]),
        ({"worker": "home"}, {}, [("home", 0)]),
        ({"hardware": "NVIDIA H100 PCIe"}, {}, [("large", 1), ("other", 1)]),
    ],
)
def test_a_run_is_offered_to_the_workers_that_meet_its_needs(needs, settings, expected):
    assert takers(queued(needs, **settings)) == expected


def ran_on_other(run):
    return replace(new_run(run), worker="other", hardware_kind=H100[0])


def test_a_benchmark_stays_on_the_hardware_of_its_trend():
    run = queued()
    assert takers(run, previous=ran_on_other(run)) == [("other", 1), ("large", 1)]


def test_a_rerun_stays_on_the_worker_of_the_run_before():
    run = queued()
    assert takers(replace(run, origin="rerun"), previous=ran_on_other(run)) == [("other", 1)]


@pytest.mark.parametrize(
    ("workers", "reason"),
    [
        ([HOME, SMALL, replace(OTHER, away_since=FIRST_NIGHT)], "other, which has been away since"),
        ([HOME, SMALL], "NVIDIA H100 PCIe, which its trend is on"),
        ([HOME, worker("other")], "which its trend is on"),
        ([HOME, replace(OTHER, version="0")], "other: It has Inferwatch 0"),
    ],
    ids=["away", "gone", "failed driver", "another version"],
)
def test_a_run_that_waits_for_the_hardware_of_its_trend_says_why(workers, reason):
    run = queued()
    assert reason in takers(run, workers, ran_on_other(run))


@pytest.mark.parametrize(
    ("asked", "is_same"),
    [({}, True), ({"needs": {"gpu": "A10"}}, False), ({"device": "cpu"}, False), ({"gpus": 2}, False)],
)
def test_a_run_follows_an_earlier_one_only_if_it_asks_for_the_same_hardware(asked, is_same):
    previous = ran_on_other(queued())
    ran = replace(previous, settings=previous.settings | {"device": "cuda"})
    assert asks_the_same(new_run(queued(**asked)), ran) == is_same


def test_the_runs_of_an_experiment_stay_on_the_worker_of_the_first():
    run = replace(queued(), purpose="experiment")
    assert takers(run, previous=ran_on_other(run)) == [("other", 1)]


def test_an_experiment_waits_for_its_worker_though_another_has_the_same_hardware():
    run, away = replace(queued(), purpose="experiment"), replace(OTHER, away_since=FIRST_NIGHT)
    assert "other, which has been away since" in takers(run, [LARGE, away], ran_on_other(run))


def test_an_experiment_starts_only_where_all_of_its_variants_fit():
    variants = queued(device="cpu"), queued(gpus=2, device="cuda")
    assert takers(replace(variants[0], companions=variants)) == [("large", 2)]


def test_a_choice_goes_where_most_of_its_options_fit_and_fails_the_others():
    variants = tuple(queued(gpus=gpus, device="cuda") for gpus in (1, 2, 8))
    first, _, largest = (replace(each, companions=variants) for each in variants)
    assert takers(without_unfit_companions(first, FLEET)) == [("large", 2)]
    with pytest.raises(Unfit, match="needs 8 NVIDIA GPUs, and this worker may use 3"):
        without_unfit_companions(largest, FLEET)


def test_a_worker_with_another_version_of_inferwatch_gets_no_run():
    assert "It has Inferwatch 0.0.0" in takers(queued(), [replace(SMALL, version="0.0.0")])


def test_a_worker_with_another_version_of_the_suite_gets_no_run():
    assert "version of the suite stub" in takers(queued(), [replace(SMALL, methods={"stub": [99]})])


@pytest.mark.parametrize("url", ["http://far.example", "localhost:1"])
def test_a_running_server_is_reached_from_the_services_machine(url):
    assert takers(queued(suite="throughput", url=url)) == [("home", 0)]


def test_without_a_local_worker_a_distant_server_is_reached_from_another():
    assert takers(queued(suite="throughput", url="http://far.example"), [SMALL]) == [("small", 0)]


def test_a_server_on_loopback_is_reached_from_the_worker_that_is_named():
    near = queued(suite="throughput", url="localhost:1")
    assert takers(replace(near, needs=Needs(worker="small"))) == [("small", 0)]


def test_without_a_local_worker_a_server_on_loopback_needs_a_named_one():
    assert "name its worker" in takers(queued(suite="throughput", url="localhost:1"), [SMALL])


def test_each_kind_of_hardware_counts_once():
    assert kinds_for(queued({"hardware": "each"}), FLEET) == [HOME.cpu, A10[0], A100[0], H100[0]]


def test_a_running_server_cannot_be_measured_on_each_kind_of_hardware():
    with pytest.raises(InputError, match="on one series"):
        queued({"hardware": "each"}, "throughput", url="http://far.example")


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        ('"H100"', "must be a table"),
        ('{ gpus = "H100" }', "Did you mean 'gpu'"),
        ('{ memory_gb = "a lot" }', "a number"),
    ],
)
def test_wrong_needs_are_explained(home, needs, message):
    with pytest.raises(InputError, match=message):
        configured(home, f'[benchmarks.a]\nsuite = "stub"\nneeds = {needs}')
