"""An install without torch, imitated by making its import fail. `.ci/installed` tries the real one."""

import json
import os
import sys
from dataclasses import replace

import pytest

from bench.runner.locks import Waiting
from bench.scheduling.placement import options_on, place
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.scheduling.workers import Worker, own_worker
from bench.spec.transcripts import Step, Token, Transcript
from tests.support.helpers import NO_CONFIG, configured, inferwatch

REMEDY = f"needs torch and transformers, which this install lacks. Run: {sys.executable} -m pip install 'torch"
ABSENT = ("torch", "transformers", "accelerate", "huggingface_hub")


@pytest.fixture(autouse=True)
def light(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(f"import sys\nsys.modules.update(dict.fromkeys({ABSENT}))\n")
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    for name in ABSENT:
        monkeypatch.setitem(sys.modules, name, None)


def spec_of(suite="throughput", config=NO_CONFIG, **settings):
    return resolve(RunRequest(suite, settings=settings), config, "cli")


@pytest.mark.parametrize(
    "command",
    ["run throughput", "generate Hello", "search query", "index corpus.csv folder", "transcript replay one.json 1"],
)
def test_a_command_that_loads_a_model_says_what_to_install(home, tmp_path, command):
    transcript = Transcript("prompt", [Step(Token("a", -0.1, 1), (Token("a", -0.1, 1),))] * 2, "length")
    (tmp_path / "one.json").write_text(json.dumps({"prompt_id": "one", "arm": "plain"} | transcript.to_data()))
    done = inferwatch(home, *command.split(), cwd=tmp_path)
    assert (done.returncode, REMEDY in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("suite", ["throughput", "speculative", "lookahead", "retrieval", "numerics"])
def test_a_run_in_process_waits_in_a_fleet_with_the_remedy(suite):
    waiting = place(spec_of(suite), [own_worker(NO_CONFIG)], None, {})
    assert isinstance(waiting, Waiting)
    assert REMEDY in waiting.reason


def test_a_run_against_a_server_needs_torch_only_for_a_reference_that_it_loads(home):
    config = configured(home, '[servers.a]\nlaunch = "serve {port}"\n[servers.b]\nlaunch = "serve-b {port}"\n')
    assert options_on(own_worker(config), spec_of("fidelity", config, server="a", reference="b"))
    waiting = place(spec_of("fidelity", config, server="a", reference="acme/model"), [own_worker(config)], None, {})
    assert REMEDY in waiting.reason


def test_a_run_in_process_goes_to_the_worker_that_has_torch():
    here = own_worker(NO_CONFIG)
    full = Worker.from_json(replace(here, name="full", cannot_load_models="").to_json())
    light = Worker.from_json(replace(here, name="light").to_json())
    assert [each.worker.name for each in place(spec_of(), [here, light, full], None, {})] == ["full"]


def test_a_run_in_a_declared_environment_is_taken(home):
    config = configured(home, f'[environments.full]\npython = "{sys.executable}"\n')
    assert options_on(own_worker(config), spec_of(config=config, environment="full"))


def test_a_plug_in_that_declares_no_needs_is_taken():
    assert options_on(own_worker(NO_CONFIG), spec_of("stub"))


def test_doctor_takes_a_declared_reference_for_a_server(home):
    benchmark = '[benchmarks.one]\nsuite = "fidelity"\nsettings = { server = "a", reference = "b" }\n'
    configured(home, f'[servers.a]\nlaunch = "true {{port}}"\n[servers.b]\nlaunch = "true b {{port}}"\n{benchmark}')
    done = inferwatch(home, "doctor")
    assert (done.returncode, "its reference: " in done.stdout, "was not checked" in done.stdout) == (0, True, False)


def test_doctor_passes_a_benchmark_whose_environment_loads_the_model(home):
    benchmark = '[benchmarks.one]\nsuite = "throughput"\nsettings = { environment = "full" }\n'
    configured(home, f'[environments.full]\npython = "{sys.executable}"\n{benchmark}')
    done = inferwatch(home, "doctor")
    assert (done.returncode, "was not checked" in done.stdout) == (0, True), done.stdout + done.stderr
