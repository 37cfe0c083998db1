"""Cards that fail, MIG and broken drivers, on a simulated NVML. None of them may move a run to the CPU."""

import os
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from bench.runner import gpus
from bench.runner.gpus import Inventory, find_gpus, server_variables
from bench.runner.locks import Waiting, reserve
from bench.runner.spec import Resources
from bench.scheduling.placement import place
from bench.scheduling.remote import task
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import new_run, resolve
from bench.scheduling.workers import Worker, this_machine
from bench.service.service import Service
from tests.support.fake_gpus import pynvml
from tests.support.fleet import Fleet
from tests.support.helpers import (
    NO_CONFIG,
    configured,
    ended,
    enqueue,
    eventually,
    inferwatch,
    started,
)

GOOD, LOST, MIG, MISMATCH = "H100:85", "H100:85:GPU_IS_LOST", "H100:85:MIG", "LIB_RM_VERSION_MISMATCH"
LAUNCHED = '[servers.own]\nlaunch = "echo on $CUDA_VISIBLE_DEVICES; exit 1 # {port}"\n'
DISPLAY, AUDIO, BRIDGE = ("0x10de", "0x030200"), ("0x10de", "0x040300"), ("0x8086", "0x060000")


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """Sets what NVML finds, here and in the commands that a test starts."""
    monkeypatch.setattr(gpus, "pynvml", pynvml)
    monkeypatch.setattr(gpus, "PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setenv("FAKE_GPUS", str(file := tmp_path / "cards"))
    monkeypatch.setenv("PYTHONPATH", str(Path(pynvml.__file__).parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    return lambda *listed: file.write_text(",".join(listed))


def indices(found):
    return [gpu.index for gpu in found.gpus]


def submitted(service, suite="stub", **settings):
    return ended(service, enqueue(service, RunRequest(suite, settings=settings), "cli"))


@pytest.mark.parametrize(
    ("card", "cause"),
    [
        (LOST, "GPU 0 cannot be read (GPU_IS_LOST)"),
        ("H100:85:NO_PERMISSION", "GPU 0 cannot be read (NO_PERMISSION)"),
        ("H100:UNKNOWN", "GPU 0 cannot be read (UNKNOWN)"),
        (MIG, "GPU 0 is in MIG mode"),
    ],
)
def test_only_the_failing_card_is_skipped_and_it_is_reported(cards, card, cause):
    cards(card, GOOD)
    found = find_gpus(None)
    assert (indices(found), [problem[: len(cause)] for problem in found.problems]) == ([1], [cause])


def test_a_card_without_a_figure_for_its_memory_is_used(cards):
    cards("GB10:NOT_SUPPORTED")
    assert find_gpus(None) == Inventory((gpus.Gpu(0, "GPU-0", "1.0", "GB10", None),))


@pytest.mark.parametrize(("allowed", "names"), [([1], None), (None, "1"), (None, "GPU-1"), (None, "1,2,3")])
def test_a_failing_card_that_is_not_ours_is_no_problem(cards, monkeypatch, allowed, names):
    cards(LOST, GOOD)
    if names:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
    assert (indices(found := find_gpus(allowed)), found.problems) == ([1], ())


@pytest.mark.parametrize(("allowed", "names"), [([], "0"), (None, ""), (None, "-1"), (None, "NoDevFiles")])
def test_a_broken_driver_is_no_problem_where_no_gpu_is_wanted(cards, monkeypatch, allowed, names):
    cards(MISMATCH)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
    assert find_gpus(allowed) == Inventory()


@pytest.mark.parametrize(
    ("card", "names", "cause"),
    [
        (MIG, "MIG-4f2a", "names MIG-4f2a, and Inferwatch does not support MIG"),
        (MIG, "MIG-GPU-0/1/0", "does not support MIG"),
        (MIG, "GPU-0", "GPU 0 is in MIG mode"),
        (LOST, "GPU-0", "GPU_IS_LOST"),
        (GOOD, "GPU-replaced", "names GPU-replaced, which is no GPU here"),
        (GOOD, "1", "names 1, which is no GPU here"),
    ],
)
def test_a_name_that_gives_no_gpu_is_reported(cards, monkeypatch, card, names, cause):
    cards(card)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", names)
    assert indices(found := find_gpus(None)) == []
    assert cause in found.problems[0]


@pytest.mark.parametrize("state", [GOOD, "LIBRARY_NOT_FOUND"])
def test_a_gpu_that_the_config_names_must_be_there(cards, state):
    cards(state)
    assert find_gpus([1]).problems[0].startswith("GPU 1 is absent")


@pytest.mark.parametrize(
    ("state", "bus", "is_problem"),
    [
        ("LIBRARY_NOT_FOUND", [DISPLAY], False),
        ("DRIVER_NOT_LOADED", [BRIDGE, AUDIO], False),
        ("DRIVER_NOT_LOADED", [BRIDGE, DISPLAY], True),
        ("DRIVER_NOT_LOADED", [], True),
        (MISMATCH, [BRIDGE], True),
        ("UNKNOWN", [BRIDGE], True),
        ("", [BRIDGE], False),
        ("", [DISPLAY], True),
    ],
)
def test_only_a_missing_library_or_a_machine_without_a_card_means_no_gpu(cards, state, bus, is_problem):
    cards(state)
    for number, (vendor, kind) in enumerate(bus):
        (device := gpus.PCI_DEVICES / str(number)).mkdir(parents=True)
        (device / "vendor").write_text(f"{vendor}\n")
        (device / "class").write_text(f"{kind}\n")
    assert bool(find_gpus(None).problems) == is_problem


@pytest.mark.parametrize(
    ("listed", "allowed", "names"),
    [
        ([GOOD, GOOD, GOOD], [1, 2], "1,2"),
        ([GOOD, LOST, GOOD], [0], "0"),
        ([GOOD, LOST, GOOD], [2], "GPU-2"),
        ([GOOD, LOST, GOOD], None, "GPU-0,GPU-2"),
        ([GOOD, MIG], [0], "GPU-0"),
        ([f"{GOOD}:9", f"{GOOD}:3"], [0], "GPU-0"),
    ],
)
def test_a_server_gets_indices_unless_cuda_may_number_the_cards_otherwise(cards, listed, allowed, names):
    cards(*listed)
    expected = {"CUDA_VISIBLE_DEVICES": names, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    assert server_variables(find_gpus(allowed).gpus) == expected


def test_a_launch_goes_by_the_cards_as_they_are_then(cards, home):
    cards(GOOD, GOOD)
    with started(home, configured(home, f"gpus = [1]\n{LAUNCHED}")) as service:
        assert "on 1" in submitted(service, "throughput", server="own").error
        cards(LOST, GOOD)
        assert "on GPU-1" in submitted(service, "throughput", server="own").error


def test_the_meter_reads_the_card_of_a_launched_server(cards, home):
    cards(GOOD, GOOD)
    config = f'gpus = [1]\n[servers.own]\nlaunch = "{sys.executable} -m tests.support.mock_server {{port}}"\n'
    with started(home, configured(home, config)) as service:
        run = submitted(service, "throughput", server="own", concurrency=1, requests=2, output_tokens=2)
        clocks = service.db.rows("SELECT value FROM results WHERE metric = 'gpu_clock_mhz'")
    assert (run.error, clocks) == (None, [{"value": 1001}])


def test_a_card_that_fails_while_the_environment_is_prepared_fails_the_run(cards, home):
    cards(GOOD)
    environment = f'[environments.e]\nprepare = "printf {LOST} > $FAKE_GPUS"\n'
    with started(home, configured(home, LAUNCHED + environment)) as service:
        assert "GPU_IS_LOST" in submitted(service, "throughput", server="own", environment="e").error


@pytest.mark.parametrize(("state", "cause"), [(LOST, "GPU_IS_LOST"), (MISMATCH, MISMATCH), (MIG, "MIG mode")])
@pytest.mark.parametrize("settings", [{}, {"device": "cuda"}, {"suite": "throughput", "server": "own"}])
def test_a_run_that_would_take_a_gpu_fails_with_the_cause(cards, home, state, cause, settings):
    cards(state)
    with started(home, configured(home, LAUNCHED)) as service:
        run = submitted(service, **settings)
    assert run.status == "failed"
    assert cause in run.error


def test_a_run_takes_the_card_that_is_left(cards, home):
    cards(LOST, GOOD)
    with started(home) as service:
        assert submitted(service).facts["gpu_indices"] == [1]


def test_a_card_that_was_lost_since_it_was_found_is_not_reserved(cards):
    cards(GOOD)
    found = find_gpus(None).gpus
    cards(LOST)
    assert reserve([Resources(gpus=1)], found).reason == "Waiting for 1 GPU: GPU 0 cannot be read (GPU_IS_LOST)"


def test_the_services_problems_follow_the_cards(cards, home):
    cards(GOOD)
    with closing(Service(home, NO_CONFIG)) as service:
        cards(LOST)
        service.roster.read_gpus()
        assert "GPU 0 cannot be read" in service.problems()[0]
        cards(GOOD)
        service.roster.read_gpus()
        assert service.problems() == []


def test_doctor_names_the_failing_card_and_the_one_that_is_left(cards, home):
    cards(LOST, GOOD)
    configured(home, '[benchmarks.one]\nsuite = "stub"')
    done = inferwatch(home, "doctor")
    (line,) = (line for line in done.stdout.splitlines() if line.startswith("PROBLEM"))
    assert (done.returncode, "GPU_IS_LOST" in line, "Runs can use 1: H100" in line) == (1, True, True)


def test_the_run_command_does_not_fall_back_to_the_cpu(cards, home):
    cards(MISMATCH)
    done = inferwatch(home, "run", "stub")
    assert done.returncode != 0
    assert MISMATCH in done.stderr


CAUSE = "GPU 0 cannot be read (GPU is lost)"


def placed(home, workers, needs=None, was_on_cpu=False, suite="stub", **settings):
    """Among `plain`, which has no GPU, and `broken`, whose only one is lost."""
    plain = this_machine("plain", Inventory(), (), is_local=True)
    broken = replace(plain, name="broken", is_local=False, gpu_problems=(f"{CAUSE}. Check it.",))
    config = configured(home, f'{LAUNCHED}gpus = 0\n[servers.gpu]\nlaunch = "x {{port}}"')
    run = resolve(RunRequest(suite, settings=settings, needs=needs or {}), config, "cli")
    previous = replace(new_run(run), hardware_kind=plain.cpu) if was_on_cpu else None
    options = place(run, [each for each in (plain, broken) if each.name in workers], previous, {})
    return options.reason if isinstance(options, Waiting) else [option.worker.name for option in options]


@pytest.mark.parametrize("settings", [{}, {"suite": "throughput", "server": "gpu"}])
def test_another_workers_cpu_does_not_stand_in_for_a_failed_gpu(home, settings):
    assert placed(home, ["plain", "broken"], **settings) == f"Waiting for a GPU. broken: {CAUSE}"


@pytest.mark.parametrize(
    "settings",
    [{"device": "cpu"}, {"suite": "throughput", "url": "http://far.example"}, {"suite": "throughput", "server": "own"}],
)
def test_runs_that_take_no_gpu_go_on(home, settings):
    assert placed(home, ["broken"], **settings) == ["broken"]


@pytest.mark.parametrize("given", [{"needs": {"worker": "plain"}}, {"was_on_cpu": True}])
def test_a_run_that_belongs_on_another_workers_cpu_does_not_wait(home, given):
    assert placed(home, ["plain", "broken"], **given) == ["plain"]


def test_a_worker_that_an_earlier_release_stored_still_opens():
    gpu = {"index": 0, "uuid": "GPU-0", "driver": "1.0", "name": "H100", "memory_gb": 85.0}
    offer = {"name": "w", "cpu": "Xeon", "memory_gb": 64, "version": "0", "methods": {}, "tags": [], "gpus": [gpu]}
    assert Worker.from_json(offer).devices == ["Xeon, 64 GB", "GPU 0: H100, 85 GB"]


def test_a_remote_worker_joins_with_a_failed_card_and_its_run_waits_with_the_cause(tmp_path):
    with closing(Fleet(tmp_path)) as fleet:
        fleet.serve()
        fleet.add("far", "--gpus", "0", gpus=LOST)
        fleet.joined("far")
        assert fleet.call("GET", "/status")["problems"][0].startswith("On far: GPU 0 cannot be read")
        run_id = fleet.submit()
        eventually(lambda: "Waiting for a GPU. far: GPU 0 cannot be read" in str(fleet.run(run_id)))


def test_a_worker_that_has_lost_the_card_of_a_request_does_not_take_the_cpu(home):
    spec = resolve(RunRequest("stub"), NO_CONFIG, "cli")
    request = task.ReservationRequest.of(spec, "run", "far", [gpus.Gpu(0, "GPU-0", "1.0", "H100")])
    context = task.WorkerContext(home, home.path, gpus=(), send_report=pytest.fail)
    assert task._reserve(context, request).reason.startswith("Waiting for a GPU")
