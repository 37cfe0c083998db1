"""Checks of runs against servers that involve a GPU. `python -m` this, with a port and a file, is the launched one."""

import shlex
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from bench.measure.machine import gpu_names
from bench.runner.gpus import users_of
from bench.spec.events import Resolved
from bench.spec.servers import Server
from storage.records import Result
from tests.support.mock_server import MockServer

from .check import Setup, Skipped, require
from .suites import OF_NVML, described, executed, require_power, require_success, require_within, spec_of

LOAD_SECONDS = 3  # the energy counter needs 2


def launch_a_server(setup: Setup) -> Iterator[str]:
    """It gets exactly the reserved GPU, that GPU's power is measured, and the GPU is free afterwards."""
    seen = setup.folder / "seen.txt"
    server = Server(name="launched", launch=f"{shlex.join([sys.executable, '-m', __name__, str(seen)])} {{port}}")
    load = {"server": server.name, "concurrency": 2, "duration_s": LOAD_SECONDS, "output_tokens": 16}
    outcome = executed(setup, spec_of(setup, "throughput", load, server))
    yield from (described(each, has_point=False) for each in outcome.reported(Result) if each.metric in OF_NVML)
    require_success(outcome)
    uuids = seen.read_text().split()
    require(uuids == [gpu.uuid for gpu in setup.gpus[:1]], f"the server saw {', '.join(uuids) or 'no GPU'}")
    if not setup.gpus:
        raise Skipped("the server was launched and measured, but there is no GPU to give it")
    hardware = [each.hardware for each in outcome.reported(Resolved) if each.hardware]
    require(hardware == [gpu_names([setup.gpus[0].name])], f"the run's hardware is {hardware}")
    require_power(outcome)
    require(not (users := users_of(setup.gpus[0])), f"the processes {users} still use the GPU")


def score_a_server(setup: Setup) -> Iterator[str]:
    """The server decodes on the CPU, and the reference reads its replies on the GPU."""
    from tests.support.model_server import ModelServer  # the other check's process needs no torch

    with ModelServer(folder=setup.model("shallow"), most_candidates=20, gives_ids=True) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        server = Server(name="running", url=running.url)
        settings = {"server": server.name, "reference": "{shallow}", "reference_gpus": len(setup.gpus[:1])}
        outcome = executed(setup, spec_of(setup, "fidelity", settings | {"cases": 4, "output_tokens": 8}, server))
        running.shutdown()
    yield from map(described, outcome.reported(Result))
    require_success(outcome)
    require_within(outcome, "top1_agreement", 1, 1)


def serve(seen: Path, port: int) -> None:
    """Takes memory on each GPU that CUDA shows it, notes their UUIDs, and serves made-up tokens."""
    import torch

    held = [torch.ones(1, device=f"cuda:{index}") for index in range(torch.cuda.device_count())]
    seen.write_text(" ".join(f"GPU-{torch.cuda.get_device_properties(each.device).uuid}" for each in held))
    MockServer(port).serve_forever()


if __name__ == "__main__":
    serve(Path(sys.argv[1]), int(sys.argv[2]))
