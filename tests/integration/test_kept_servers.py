"""A launched server that stays up between the runs of an experiment."""

import json
import shlex
import sys
import threading
from dataclasses import replace

import pytest

from bench.experiments.compare.request import CompareRequest
from bench.runner import kept
from bench.runner.locks import Waiting
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import resolve
from bench.scheduling.workers import lease_here
from tests.support.helpers import client_of, configured, eventually, is_alive, started

SMALL = {"server": "s", "concurrency": 1, "requests": 2, "prompt_tokens": 40, "output_tokens": 4}
LAUNCH = f"echo $$ >> pids; exec {shlex.quote(sys.executable)} -m tests.support.mock_server {{port}}"


@pytest.fixture
def config(home):
    return configured(home, f"[servers.s]\nlaunch = {json.dumps(LAUNCH)}")


def pids(home):
    return (home.path / "pids").read_text().split()


def test_a_comparison_on_one_server_starts_it_once_for_each_pair(home, config):
    with started(home, config) as service:
        client = client_of(service)
        request = CompareRequest("throughput", candidate=["output_tokens=5"], settings=SMALL, max_pairs=2)
        experiment_id = client.start_experiment(request).experiment_id
        eventually(lambda: client.get_experiment(experiment_id).status != "running")
        run_ids = client.get_experiment(experiment_id).run_ids
        assert ["It is still running" in client.log(each) for each in run_ids] == [False, True] * 2
        assert list(map(is_alive, pids(home))) == [False, False]


@pytest.mark.parametrize("ending", ["the experiment ends", "no run comes"])
def test_a_kept_server_holds_its_slots_until_it_has_stopped(home, config, monkeypatch, ending):
    other = resolve(RunRequest("throughput", settings=SMALL), config, "cli")
    spec = replace(other, experiment_id="id", keep_server=True)
    lease = lease_here(spec, [], home.cache)
    assert lease.execute(spec, home.log("run"), threading.Event(), lambda _: None).status == "succeeded"
    lease.release()
    assert (is_alive(*pids(home)), type(lease_here(other, [], home.cache))) == (True, Waiting)
    if ending == "no run comes":
        monkeypatch.setattr(kept, "IDLE_SECONDS", 0)
        lease_here(spec, [], home.cache).release()
    else:
        kept.stop_soon("id")
    eventually(lambda: not isinstance(free := lease_here(other, [], home.cache), Waiting) and free).release()
    assert not is_alive(*pids(home))
