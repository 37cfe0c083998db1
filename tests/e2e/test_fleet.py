"""Real worker processes, which share no folder with the service."""

import json
import socket
import ssl
import stat
import subprocess
import sys
from collections import Counter
from contextlib import closing

import distributed
import psutil
import pytest

from bench.config.data_dir import Home
from bench.scheduling.remote.credentials import Credentials, for_service, for_worker, with_address
from bench.scheduling.remote.dask_setup import MutualTls
from bench.spec.errors import InputError
from tests.support.fleet import Fleet, free_port
from tests.support.helpers import PROGRAM, eventually, in_process, inferwatch, is_alive, serving

CONFIG = f"""
worker_timeout = "10s"
retries = 1

[environments.slow]
python = "{sys.executable}"
variables = {{ STUB_FACTOR = "$OWN_FACTOR" }}
prepare = "echo prepared in $PWD with $MY_API_KEY"

[environments.absent]
python = "/absent/bin/python"

[benchmarks.everywhere]
suite = "stub"
needs = {{ hardware = "each" }}
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"), CONFIG, "--no-local-worker")) as fleet:
        fleet.add("plain", "--tag", "quiet", OWN_FACTOR="0.5", MY_API_KEY="a-key-of-the-worker")  # before the service
        fleet.serve()
        gpus = "NVIDIA A100-SXM4:85,NVIDIA A100-SXM4:85,NVIDIA A10:24,NVIDIA H100:85"
        fleet.add("big", "--gpus", "0,1,2", gpus=gpus)
        yield fleet
    eventually(lambda: not fleet.descendants())


@pytest.fixture
def fleet(running):
    running.joined("plain", "big")
    yield running
    for run_id in running.call("GET", "/status")["pending"]:
        running.call("POST", f"/runs/{run_id}/cancel")
    eventually(lambda: not running.call("GET", "/status")["pending"])


def waiting(fleet, needs, **settings):
    """A run that goes on until it is stopped, and its processes."""
    run_id = fleet.submit(needs, **{"wait_for": "/never"} | settings)
    return run_id, fleet.says(run_id, "Waiting as").split()[2:]


def log_of(fleet, run_id):
    return fleet.call("GET", f"/runs/{run_id}/log")["log"]


def start_experiment(fleet, folder):
    """Its id. Each run waits until `folder` has a file with the name of its arm."""
    speeds = {"baseline": 100, "candidate": 50}
    arms = {arm: [f"speed={speed}", f"wait_for={folder / arm}"] for arm, speed in speeds.items()}
    body = {"target": "stub", "settings": {"device": "cpu"}, **arms}
    return fleet.call("POST", "/experiments/comparison", body)["experiment_id"]


def runs_of(fleet, experiment_id):
    return [fleet.run(run_id) for run_id in fleet.call("GET", f"/experiments/{experiment_id}")["run_ids"]]


def arm_of(fleet, run):
    return fleet.rows(f"SELECT labels ->> 'arm' FROM runs WHERE run_id = '{run['run_id']}'")[0][0]


def waiting_run(fleet, experiment_id, index):
    """That run of the comparison, once it waits for its file."""
    run_id = eventually(lambda: runs_of(fleet, experiment_id)[index:])[0]["run_id"]
    fleet.says(run_id, "Waiting as")
    return fleet.run(run_id)


def finish_comparison(fleet, experiment_id, folder):
    for arm in ("baseline", "candidate"):
        (folder / arm).touch()
    eventually(lambda: fleet.call("GET", f"/experiments/{experiment_id}")["status"] != "running", 180)
    return fleet.call("GET", f"/experiments/{experiment_id}")


def test_a_run_gets_the_content_that_its_file_had_when_it_was_queued(fleet, tmp_path):
    blocker, _ = waiting(fleet, {"tags": "quiet"})
    (prompts := tmp_path / "prompts.txt").write_text("naïve 😀\n" * 50_000)
    run_id = fleet.submit({"tags": "quiet"}, prompts=str(prompts))
    prompts.unlink()
    assert fleet.says(run_id, "Waiting for") == "Waiting for the CPU: another run has it (on plain)"
    fleet.call("POST", f"/runs/{blocker}/cancel")
    assert fleet.ended(run_id)["status"] == "succeeded"
    columns = "json_array_length(data, 'prompts'), data ->> '$.prompts[0].prompt'"
    assert fleet.rows(f"SELECT {columns} FROM details WHERE run_id = '{run_id}'") == [[50_000, "naïve 😀"]]


@pytest.fixture(scope="module")
def prepared_run(running):
    running.joined("plain")
    return running.ended(running.submit({"tags": "quiet"}, environment="slow", text="has a-key-of-the-worker"))


def test_an_environment_is_prepared_on_the_worker_with_its_variables(fleet, prepared_run):
    assert (prepared_run["worker"], prepared_run["results"][0]["value"]) == ("plain", 50)
    assert "prepare | prepared in" in log_of(fleet, prepared_run["run_id"])


def test_the_keys_of_a_worker_are_masked_in_what_comes_back(fleet, prepared_run):
    log = log_of(fleet, prepared_run["run_id"])
    assert ("with ***" in log, "has ***" in log, prepared_run["warnings"]) == (True, True, ["has ***"])


@pytest.mark.usefixtures("prepared_run")
def test_a_worker_keeps_no_log(fleet):
    assert not list((fleet.folder / "plain").rglob("*.log"))


def test_the_logs_of_dask_keep_nothing_of_a_spec(fleet, prepared_run):
    own = for_worker(Credentials.read(fleet.home.fleet))
    with distributed.Client(f"tls://{own.address}", security=MutualTls(own), set_as_default=False) as client:
        kept = str([client.get_events(), client.get_scheduler_logs()])
    assert ("add-worker" in kept, "a-key-of-the-worker" in kept, "STUB_FACTOR" in kept) == (True, False, False)


def test_progress_and_the_log_arrive_while_it_runs_and_cancelling_ends_its_processes(fleet):
    run_id, pids = waiting(fleet, {"worker": "plain"})
    assert "hello" in log_of(fleet, run_id)
    fleet.call("POST", f"/runs/{run_id}/cancel")
    assert fleet.ended(run_id)["status"] == "cancelled"
    eventually(lambda: not any(map(is_alive, pids)))


def test_gpus_are_given_singly_or_together_and_only_those_that_are_allowed(fleet):
    pair, _ = waiting(fleet, {}, gpus=2)
    single, _ = waiting(fleet, {"gpu": "a10"})
    assert ("sees GPU-0,GPU-1" in log_of(fleet, pair), "sees GPU-2" in log_of(fleet, single)) == (True, True)
    assert "another run has GPU 0" in fleet.says(large := fleet.submit({"gpu_memory_gb": 80}), "Waiting for 1 GPU")
    assert fleet.ended(fleet.submit(device="cpu"))["status"] == "succeeded"
    fleet.call("POST", f"/runs/{pair}/cancel")
    assert fleet.ended(large)["status"] == "succeeded"


@pytest.mark.parametrize(
    ("needs", "settings", "reason"),
    [
        ({"gpu": "H100"}, {}, "big: It has no GPU named H100; plain: It has no GPU named H100"),
        ({"tags": "quiet"}, {"device": "cuda"}, "big: It lacks the tag quiet; plain: The run needs 1 NVIDIA GPU"),
        ({}, {"environment": "absent"}, "big: It has no /absent/bin/python; plain: It has no /absent/bin/python"),
    ],
)
def test_a_run_that_nothing_can_take_says_why_and_holds_up_no_other(fleet, needs, settings, reason):
    assert reason in fleet.says(fleet.submit(needs, **settings), "Waiting for a worker that can take it")
    assert fleet.ended(fleet.submit())["status"] == "succeeded"


def test_a_benchmark_runs_on_each_kind_of_hardware(fleet):
    done = inferwatch(fleet.home, "run", "everywhere", "--json")
    assert [(run["worker"], run["status"]) for run in json.loads(done.stdout)] == [
        (name, "succeeded") for name in ("big", "big", "plain")
    ]
    kinds = fleet.rows("SELECT needs ->> 'hardware' FROM runs WHERE benchmark = 'everywhere' ORDER BY started_at")
    assert {"NVIDIA A100-SXM4", "NVIDIA A10"} < {kind for (kind,) in kinds}
    assert "NVIDIA A100-SXM4; NVIDIA A10;" in inferwatch(fleet.home, "workers").stdout


def test_a_run_whose_worker_goes_is_tried_again_and_not_for_ever(fleet):
    first, pids = waiting(fleet, {"worker": "plain"})
    fleet.processes["plain"].kill()
    second = (lost := fleet.ended(first))["retried_as"]
    assert (lost["status"], f"tried again as {second}, attempt 2 of 2" in lost["error"]) == ("lost", True)
    eventually(lambda: not any(map(is_alive, pids)))
    fleet.says(second, "Waiting for the worker plain, which has been away since")
    fleet.restart("plain")
    pids = fleet.says(second, "Waiting as").split()[2:]
    fleet.cables["plain"].cut()
    last = fleet.ended(second)
    assert (last["status"], last["retried_as"], "attempt 2, and the last" in last["error"]) == ("lost", None, True)
    eventually(lambda: not any(map(is_alive, pids)))


def test_both_sides_give_up_a_connection_that_has_gone_silent(fleet, tmp_path):
    first, pids = waiting(fleet, {"worker": "plain"}, wait_for=str(tmp_path / "go"))
    fleet.cables["plain"].freeze()
    assert "fell silent for 10 s" in (lost := fleet.ended(first))["error"]
    eventually(lambda: not any(map(is_alive, pids)))
    (tmp_path / "go").touch()
    assert fleet.ended(lost["retried_as"])["status"] == "succeeded"


def test_a_comparison_stays_on_its_worker_although_another_is_free(fleet, tmp_path):
    blocker, _ = waiting(fleet, {"worker": "big"}, device="cpu")  # big would be the first choice
    waiting_run(fleet, experiment_id := start_experiment(fleet, tmp_path), 0)
    fleet.call("POST", f"/runs/{blocker}/cancel")
    fleet.ended(blocker)
    assert finish_comparison(fleet, experiment_id, tmp_path)["verdict"] == "worse"
    assert {(run["worker"], run["status"]) for run in runs_of(fleet, experiment_id)} == {("plain", "succeeded")}


def test_a_comparison_whose_worker_is_killed_within_a_pair_counts_each_pair_once(fleet, tmp_path):
    first = waiting_run(fleet, experiment_id := start_experiment(fleet, tmp_path), 0)
    (tmp_path / arm_of(fleet, first)).touch()
    second = waiting_run(fleet, experiment_id, 1)
    fleet.processes[worker := first["worker"]].kill()
    fleet.says(fleet.ended(second["run_id"])["retried_as"], f"Waiting for the worker {worker}")
    fleet.restart(worker)
    experiment, runs = finish_comparison(fleet, experiment_id, tmp_path), runs_of(fleet, experiment_id)
    succeeded, finding = [run for run in runs if run["status"] == "succeeded"], experiment["finding"]
    assert (experiment["verdict"], {run["worker"] for run in runs}) == ("worse", {worker})
    assert [run["run_id"] for run in runs if run not in succeeded] == [second["run_id"]]
    assert finding["run_ids"] == [run["run_id"] for run in succeeded]
    assert Counter(arm_of(fleet, run) for run in succeeded) == dict.fromkeys(
        ("baseline", "candidate"), finding["pairs"]
    )


def test_a_second_worker_of_one_name_is_refused_with_the_remedy(fleet, tmp_path):
    command = [*PROGRAM, "worker", fleet.folder / "plain" / "join.json", "--name", "plain", "--home", tmp_path / "twin"]
    with (path := tmp_path / "twin.log").open("w") as log, subprocess.Popen(command, stderr=log) as twin:
        try:
            said = eventually(path.read_text)
        finally:
            twin.terminate()
    assert "a worker named plain is connected. Unless that was this one, use another --name" in said


def test_a_fault_in_the_worker_itself_loses_the_run_at_once(fleet):
    (folder := fleet.folder / "plain" / "home" / "workers" / "plain").rename(aside := folder.with_name("aside"))
    try:
        assert "plain failed or was cut off" in fleet.ended(fleet.submit({"worker": "plain"}))["error"]
    finally:
        aside.rename(folder)


@pytest.mark.parametrize("stopped", ["plain", "service"])
def test_a_stop_for_an_upgrade_puts_the_run_back_and_costs_no_attempt(fleet, tmp_path, stopped):
    run_id, pids = waiting(fleet, {"worker": "plain"}, wait_for=str(tmp_path / "go"))
    fleet.processes[stopped].terminate()
    eventually(lambda: not any(map(is_alive, pids)))
    (tmp_path / "go").touch()
    fleet.restart(stopped)
    fleet.joined("plain")
    assert ((run := fleet.ended(run_id))["status"], run["attempt"]) == ("succeeded", 1)


@pytest.mark.parametrize(("name", "ports"), [("service", 2), ("big", 1)])
def test_only_the_tls_port_and_the_dashboard_listen_and_only_on_loopback(fleet, name, ports):
    connections = psutil.Process(fleet.processes[name].pid).net_connections()
    assert [each.laddr.ip for each in connections if each.status == "LISTEN"] == ["127.0.0.1"] * ports


def test_a_client_without_a_certificate_gets_no_answer(fleet):
    own = Credentials.read(fleet.home.fleet)
    context = ssl.create_default_context(cadata=own.authority)
    context.check_hostname, context.verify_flags = False, ssl.VERIFY_DEFAULT
    plain = socket.create_connection(("127.0.0.1", int(own.address.rpartition(":")[2])), 30)
    with pytest.raises((ssl.SSLError, ConnectionError)), context.wrap_socket(plain) as connection:  # noqa: PT012
        if not connection.recv(1):
            raise ConnectionError


@pytest.mark.parametrize("name", ["service", "big"])
def test_both_sides_are_healthy(fleet, name):
    assert inferwatch(Home(fleet.folder / name / "home"), "health").stdout == "ok\n"


def test_dropped_connections_leave_no_traceback(fleet):
    assert "Traceback" not in fleet.output("service") + fleet.output("big")


def test_credentials_are_made_while_the_service_runs_and_renewing_them_locks_a_worker_out(home, tmp_path):
    def make(*arguments):
        return inferwatch(home, "credentials", "-o", tmp_path / "join.json", *arguments)

    def workers():
        return {each["name"]: each for each in json.loads(in_process(home, "workers", "--json").stdout)}

    assert "--address" in make().stderr
    with serving(home), (tmp_path / "worker.log").open("w") as log:
        assert "inferwatch worker join.json" in make("--address", f"localhost:{free_port()}").stderr
        assert {stat.S_IMODE(path.stat().st_mode) for path in (tmp_path / "join.json", home.fleet)} == {0o600}
        assert "authority_key" not in (tmp_path / "join.json").read_text()
        command = [*PROGRAM, "worker", tmp_path / "join.json", "--name", "one", "--home", tmp_path / "other"]
        with subprocess.Popen(command, stderr=log) as worker:
            try:
                eventually(lambda: "one" in workers())
                assert "no worker is away" in in_process(home, "workers", "--forget", "one").stderr
                make("--renew")
                eventually(lambda: "does not go with these credentials" in (tmp_path / "worker.log").read_text())
            finally:
                worker.terminate()
        assert (worker.returncode, inferwatch(Home(tmp_path / "other"), "health").returncode) == (0, 1)
        assert in_process(home, "workers", "--forget", "one").returncode == 0
        assert "one" not in workers()


@pytest.mark.parametrize(
    ("address", "listen", "expected"),
    [
        ("bench.example", None, ("bench.example:8786", "0.0.0.0:8786")),
        ("localhost:9", None, ("localhost:9", "localhost:9")),
        ("gateway:443", "10.0.0.5:8786", ("gateway:443", "10.0.0.5:8786")),
        ("[fd00::1]:9", None, ("[fd00::1]:9", "[::]:9")),
    ],
)
def test_where_the_service_listens(address, listen, expected):
    own = with_address(for_service(), address, listen)
    assert (for_worker(own).address, own.listen) == expected


@pytest.mark.parametrize("address", ["http://host", "host:port", "a b", "host:0", "host:70000", "user@host", ""])
def test_a_wrong_address_is_refused(address):
    with pytest.raises(InputError, match="HOST:PORT"):
        with_address(for_service(), address, None)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["own"], "the service's own file"),
        (["cut"], "no credentials"),
        (["absent"], "the file cannot be read"),
        (["join", "--gpus", "7"], "GPU 7 is absent"),
        (["join", "--name", "../up"], "no name or tag"),
    ],
)
def test_a_worker_explains_what_it_cannot_start_with(tmp_path, arguments, words):
    home, own = Home.open(tmp_path), with_address(for_service(), "localhost:1", None)
    own.write(tmp_path / "own")
    for_worker(own).write(tmp_path / "join")
    (tmp_path / "cut").write_text((tmp_path / "join").read_text().replace("BEGIN", ""))
    done = inferwatch(home, "worker", *arguments, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True)
