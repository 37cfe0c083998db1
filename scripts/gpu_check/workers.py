"""Checks that a worker takes a run onto its GPU: a worker's own steps anywhere, and all of it where Dask is."""

import importlib.util
import json
import threading
import time
from collections.abc import Iterator
from contextlib import closing

from bench.measure.machine import gpu_names
from bench.runner.gpus import find_gpus
from bench.runner.locks import Waiting
from bench.runner.outcome import Outcome
from bench.runner.spec import RunSpec
from bench.scheduling.placement import options_on
from bench.scheduling.workers import Worker, lease_here, this_machine
from bench.spec.settings import as_json
from storage.records import PENDING

from .check import Failed, Setup, Skipped, require
from .suites import require_sound, spec_of

SETTINGS = {"model": "{shallow}", "prompt_tokens": 8, "concurrency": 1, "output_tokens": 4}
OF_THE_SERVICE = ("cryptography", "distributed", "duckdb", "fastapi", "pydantic", "pytest", "streamlit")
POLL_SECONDS = 0.5


def take_a_lease(setup: Setup) -> Iterator[str]:
    """With every message as JSON, but without the service and its connection."""
    described = this_machine("worker", find_gpus(None), (), is_local=False)
    worker = Worker.from_json(json.loads(json.dumps(described.to_json())))
    spec = RunSpec.from_json(spec_of(setup, "throughput", SETTINGS).to_json())
    offered = options_on(worker, spec)[0].gpus[:1]
    if isinstance(lease := lease_here(spec, offered, setup.folder, is_remote=True), Waiting):
        raise Failed(lease.reason)
    try:
        second = lease_here(spec, offered, setup.folder, is_remote=True)
        require(isinstance(second, Waiting), "a second run was given the same device")
        outcome = lease.execute(spec, setup.folder / "run.log", threading.Event(), lambda _: None)
    finally:
        lease.release()
    require_sound(setup, Outcome.from_json(json.loads(json.dumps(outcome.to_json()))))
    if isinstance(following := lease_here(spec, offered, setup.folder, is_remote=True), Waiting):
        raise Failed(f"the device was not free for the next run. {following.reason}")
    following.release()
    yield "placement, slots and the executor, without the service and Dask"


def join_a_service(setup: Setup) -> Iterator[str]:
    """`inferwatch serve` and `inferwatch worker` as processes, on loopback."""
    if missing := [name for name in OF_THE_SERVICE if not importlib.util.find_spec(name)]:
        raise Skipped(f"it needs {', '.join(missing)} (pip install '.[dev]'); worker-lease checks the worker's part")
    from tests.support.fleet import Fleet

    settings = as_json(spec_of(setup, "throughput", SETTINGS).settings)
    declared = "\n".join(f"{name} = {json.dumps(settings[name])}" for name in (*SETTINGS, "device"))
    config = f'[benchmarks.check]\nsuite = "throughput"\n[benchmarks.check.settings]\n{declared}\n'
    with closing(Fleet(setup.folder, config, "--no-local-worker")) as fleet:
        fleet.add("worker")
        fleet.serve()
        fleet.joined("worker")
        run_id = fleet.call("POST", "/runs", {"benchmark": "check"})["run_id"]
        while (run := fleet.run(run_id))["status"] in PENDING:
            time.sleep(POLL_SECONDS)
    require(run["status"] == "succeeded" and run["results"], run["error"] or "it has no results")
    yield (where := f"the service stored a run of {run['worker']} on {run['hardware']}")
    is_on_a_gpu = run["hardware"] in (gpu_names([gpu.name]) for gpu in setup.gpus)
    require(run["worker"] == "worker" and is_on_a_gpu == bool(setup.gpus), where)
