"""Declared servers: their limits, their launch and their end, through the real service."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import closing
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.config.load import load_config
from bench.runner import locks
from bench.runner.executor import _time_limit
from bench.runner.gpus import Gpu
from bench.runner.locks import reserve
from bench.runner.servers import RunServers
from bench.runner.spec import Resources
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.service.ownership import find_service
from bench.spec.environments import Environment
from bench.spec.errors import InputError
from bench.spec.events import Resolved
from bench.spec.prompt_text import without_server_words
from bench.spec.servers import Server
from storage.queries import queue
from storage.records import now
from tests.support.helpers import (
    NO_CONFIG,
    client_of,
    ended,
    enqueue,
    eventually,
    inferwatch,
    is_alive,
    planned,
    serving,
    started,
)
from tests.support.mock_server import mock_server

SMALL = {"concurrency": 1, "requests": 3, "prompt_tokens": 40, "output_tokens": 4}
MOCK = f"{shlex.quote(sys.executable)} -m tests.support.mock_server {{port}}"
STOP = "echo stopped >> stops"
GPUS = [Gpu(index, f"GPU-{index}", "1.0", "H100") for index in range(2)]


def declare(home, more="", **keys):
    home.config.write_text(
        "timezone = 'UTC'\n[servers.s]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items()) + more
    )
    return load_config(home.config)


def submit(service, **settings):
    return enqueue(service, RunRequest("throughput", settings={"server": "s"} | SMALL | settings), "dashboard")


def hours_from_now(start, end):
    return "-".join(f"{now() + timedelta(minutes=minutes):%H:%M}" for minutes in (start, end))


def launched_pid(home):
    return eventually(lambda: (home.path / "pid").exists() and (home.path / "pid").read_text().strip())


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "give either url"),
        ({"url": "h", "launch": "x {port}"}, "give either url"),
        ({"launch": "serve"}, "must have {port}"),
        ({"url": "h", "stop": "x"}, "stop belongs to a server with launch"),
        ({"url": "h", "hours": "night"}, "22:00-06:00"),
        ({"url": "h", "hours": "22:00Z-06:00Z"}, "Leave the offset out"),
        ({"url": "h", "api_key": "sk-secret"}, "Did you mean 'api_key_env'"),
    ],
)
def test_a_wrong_declaration_is_explained(home, keys, message):
    with pytest.raises(InputError, match=rf"\[servers.s\]: .*{message}"):
        declare(home, **keys)


@given(st.integers(0, 23), st.integers(1, 23), st.integers(0, 1439))
def test_hours_equal_a_count_by_the_minute(start, length, minute):
    server = Server(name="s", hours=f"{start:02}:00-{(start + length) % 24:02}:00", zone="Asia/Tokyo")
    moment = datetime.fromisoformat("2026-01-01T00:00+09:00") + timedelta(minutes=minute)
    left = next(n for n in range(1441) if ((minute + n) // 60 - start) % 24 >= length)
    assert server.seconds_allowed(moment) == 60 * left


def test_limits_bind_a_run_that_names_the_server_by_its_address(home):
    config = declare(home, url="http://localhost:8000/v1", max_concurrency=2)
    run = planned(RunRequest("throughput", settings={"url": "127.0.0.1:8000"}), config, "api")
    assert (run.settings["server"], run.settings["url"]) == ("s", "")
    with pytest.raises(InputError, match="allows 2 requests at once"):
        planned(RunRequest("throughput", settings={"url": "127.0.0.1:8000", "concurrency": "1,3"}), config, "cli")


@pytest.mark.parametrize(
    ("settings", "allowed"),
    [
        ({"url": "other.example"}, False),
        ({"url": "http://own.example/v1", "api_key_env": "KEY"}, True),
        ({"server": "s", "api_key_env": "KEY"}, False),
        ({"server": "s", "extra_body": {"min_tokens": 10**6}}, False),
    ],
)
def test_pages_reach_only_declared_addresses_with_their_own_keys(home, settings, allowed):
    benchmark = '[benchmarks.b]\nsuite = "throughput"\nsettings = { url = "own.example", api_key_env = "KEY" }'
    request, config = RunRequest("throughput", settings=settings), declare(home, benchmark, url="s.example")
    if allowed:
        assert planned(request, config, "dashboard").settings["url"] == "http://own.example"
    else:
        with pytest.raises(InputError, match="not what the config declares"):
            planned(request, config, "dashboard")


def test_a_remote_server_takes_no_device_and_a_launched_one_its_gpus(monkeypatch):
    monkeypatch.setattr(locks, "users_of", lambda _: [])
    servers = {"far": Server(name="far", url="http://far.example"), "own": Server(name="own", launch="x", gpus=2)}

    def reserve_for(server):
        spec = resolve(
            RunRequest("throughput", settings={"server": server}), replace(NO_CONFIG, servers=servers), "cli"
        )
        return reserve([spec.resources], GPUS)

    far, own, cpu = reserve_for("far"), reserve_for("own"), reserve([Resources()], [])
    assert (far.gpus, own.gpus, reserve_for("far").reason) == ([], GPUS, "Waiting for far: another run has it")
    for reservation in (far, own, cpu):
        reservation.release()


def test_a_launched_server_sees_only_its_gpus(tmp_path):
    server, events = Server(name="s", launch="echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES {gpus}; sleep 60"), []
    with closing(RunServers([server], Environment(), GPUS[1:], log := tmp_path / "log", events)):
        eventually(lambda: "PCI_BUS_ID 1 GPU-1" in log.read_text())
    assert Resolved("1x H100") in events


def test_an_address_is_declared_once(home):
    with pytest.raises(InputError, match="s has that url too"):
        declare(home, '[servers.t]\nurl = "127.0.0.1:80/v1"', url="localhost")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt its orphans")
def test_a_server_that_leaves_its_group_and_its_log_is_given_time_and_stopped(home):
    slow = "trap 'sleep 1; touch clean; exit' TERM; echo $$ > pid; while :; do sleep 0.1; done"
    launch = f"setsid sh -c {shlex.quote(slow)} > /dev/null 2>&1 &"
    with closing(
        RunServers(
            [Server(name="s", launch=launch, stop="true", folder=str(home.path))],
            Environment(),
            [],
            home.log("run"),
            [],
        )
    ):
        pid = launched_pid(home)
    assert ((home.path / "clean").exists(), is_alive(pid)) == (True, False)


def test_outside_its_hours_a_server_is_left_alone_and_holds_nothing_up(home):
    with mock_server() as server:
        config = declare(home, url=server.url, hours=hours_from_now(60, 120))
        with started(home, config) as service:
            waiting = submit(service)
            assert ended(service, enqueue(service, RunRequest("stub"), "schedule")).status == "succeeded"
            assert "Waiting for the hours of s" in service.active.progress.get(waiting).message
    assert server.bodies == []


def test_a_run_is_stopped_when_the_hours_end():
    resources = Resources(server=Server(name="s", hours=hours_from_now(-60, 10)))
    seconds, message = _time_limit(replace(resolve(RunRequest("stub"), NO_CONFIG, "cli"), resources=resources))
    assert 0 < seconds <= 600
    assert "hours of s" in message


def test_a_server_keeps_its_series_at_a_new_address_and_never_has_our_hardware(home):
    stored = []
    for hardware in ("", "", "2x H100"):
        with mock_server() as server, started(home, declare(home, url=server.url, hardware=hardware)) as service:
            stored.append(ended(service, submit(service)))
    assert [run.hardware for run in stored] == [None, None, "2x H100"]
    assert stored[0].workload_id == stored[1].workload_id != stored[2].workload_id
    assert stored[0].facts["address"] != stored[1].facts["address"]


def test_without_keep_text_what_a_launched_server_prints_is_in_no_log_or_error(home):
    with started(home, declare(home, launch="echo my plan {port}; exit 1", stop="echo my plan >&2")) as service:
        run = ended(service, submit(service, keep_text=False))
        assert "keep_text=false leaves out" in run.error
        assert "my plan" not in run.error + client_of(service).log(run.run_id)


def test_the_log_of_a_server_that_died_is_not_passed_on(home):
    with started(home, declare(home, launch="echo my plan {port}; exit 1")) as service:
        run = ended(service, submit(service))
    assert "my plan" in run.error
    assert without_server_words(run.error) == "The server s stopped by itself. Check its launch command."


def test_a_death_that_its_supervisor_has_not_noticed_yet_is_told_after_closing(tmp_path):
    declared = Server(name="s", launch="echo $$ > new; mv new pid; exec sleep 60 # {port}", folder=str(tmp_path))
    with closing(RunServers([declared], Environment(), [], tmp_path / "log", [])) as host:
        eventually((tmp_path / "pid").exists)
        pid = int((tmp_path / "pid").read_text())
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not is_alive(pid))
    assert "stopped by itself" in host.death()


def test_a_launched_server_is_waited_for_logged_without_its_key_and_stopped(home, monkeypatch):
    monkeypatch.setenv("MOCK_KEY", "sk-in-variable")
    launch = f"echo $$ > pid; echo using $MOCK_KEY --api-key sk-in-command; sleep 1; exec {MOCK}"
    with started(home, declare(home, launch=launch, stop=STOP, api_key_env="MOCK_KEY")) as service:
        run = ended(service, submit(service))
        assert (run.status, is_alive(launched_pid(home))) == ("succeeded", False)
        assert "server | using *** --api-key ***" in client_of(service).log(run.run_id)
    assert (home.path / "stops").read_text() == "stopped\n"
    assert "--api-key ***" in run.facts["launch"]
    kept = [path for path in home.path.rglob("*") if path.is_file() and path != home.config]
    assert not [path for path in kept if b"sk-in-" in path.read_bytes()]


@pytest.mark.parametrize(
    ("launch", "keys", "settings", "message"),
    [
        ("echo no such model on {port}; exit 7", {}, {}, "stopped by itself"),
        ("sleep 60 # {port}", {"start_timeout_s": 1}, {}, "not healthy within 1 s"),
        (f"{MOCK} 60", {}, {"timeout_s": 2}, "stopped after 2 s"),
        (MOCK, {}, {"model": "other"}, "has no model"),
    ],
)
def test_a_launched_server_is_stopped_however_the_run_fails(home, launch, keys, settings, message):
    config = declare(home, launch=f"sleep 60 & echo $! > pid; {launch}", stop=STOP, **keys)
    with started(home, config) as service:
        assert message in ended(service, submit(service, **settings)).error
        assert not is_alive(launched_pid(home))
    assert (home.path / "stops").read_text() == "stopped\n"


def test_a_launch_may_return_at_once_if_it_has_a_stop_command_whose_failure_is_told(home):
    with started(home, declare(home, launch=f"{MOCK} &", stop="false")) as service:
        run = ended(service, submit(service))
    assert run.status == "succeeded"
    assert "Stopping s failed" in run.warnings[-1]


@pytest.mark.parametrize("ending", ["cancel", "kill"])
def test_a_launched_server_outlives_neither_its_run_nor_the_service(home, ending):
    declare(home, launch=f"echo $$ > pid; exec {MOCK} 60", stop=STOP)
    with serving(home) as (process, _):
        client = find_service(home)
        run_id = client.call("POST", "/runs", {"suite": "throughput", "settings": {"server": "s"}})["run_id"]
        pid = launched_pid(home)
        process.kill() if ending == "kill" else client.call("POST", f"/runs/{run_id}/cancel")
        eventually(lambda: not is_alive(pid))
    assert (home.path / "stops").read_text() == "stopped\n"


def test_without_keep_text_a_prompt_never_reaches_the_data_directory(home, tmp_path):
    (path := tmp_path / "own.txt").write_text("secret-prompt")
    with mock_server() as server, started(home, declare(home, url=server.url)) as service:
        settings = SMALL | {"server": "s", "prompts": str(path), "keep_text": False}
        run_id = enqueue(service, RunRequest("throughput", settings=settings), "cli")
        assert "secret-prompt" not in queue.job(service.db, run_id)
        assert ended(service, run_id).status == "succeeded"
        assert not [path for path in home.path.rglob("*") if path.is_file() and b"secret-" in path.read_bytes()]
    assert server.prompts[-1][-1] == "secret-prompt"


def test_a_url_is_all_that_a_run_needs_even_without_torch(home, tmp_path, monkeypatch):
    for package in ("torch", "transformers", "tokenizers"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('not installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    assert subprocess.run([sys.executable, "-c", "import torch"], capture_output=True).returncode
    with mock_server() as server:
        done = inferwatch(home, "run", "throughput", "--set", f"url={server.url}", "--json")
        assert inferwatch(home, "doctor", "--set", f"url={server.url}").returncode == 0
    assert done.returncode == 0, done.stderr
    speeds = [each for each in json.loads(done.stdout)["results"] if each["metric"] == "output_tokens_per_s"]
    assert [(each["params"]["concurrency"], each["n"]) for each in speeds] == [(1, 20), (4, 20)]


def test_doctor_reports_every_problem_and_generates_nothing(home, tiny):
    more = f"""
        [servers.missing]
        launch = "A=1 no-such-program --port {{port}}"
        [benchmarks.served]
        suite = "throughput"
        settings = {{ server = "s", model = "c" }}
        [benchmarks.fine]
        suite = "numerics"
        settings = {{ model = "{tiny()}" }}
        [benchmarks.gone]
        suite = "numerics"
        settings = {{ model = "./absent" }}
    """
    with mock_server(models=("a", "b")) as server:
        declare(home, more, url=server.url)
        done = inferwatch(home, "doctor")
    verdicts = {line[9:].partition(":")[0]: line.split()[0] for line in done.stdout.splitlines()}
    problems = [subject for subject, verdict in verdicts.items() if verdict != "ok"]
    assert (done.returncode, problems) == (1, ["server missing", "benchmark served", "benchmark gone"])
    assert "engine openai, model a or b" in done.stdout
    assert server.bodies == []
