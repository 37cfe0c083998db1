"""Has a run's server ready at an address for as long as the run lasts, and says what it is."""

import os
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench.measure.machine import cpu_name, gpu_names
from bench.service.gpus import Gpu, visible
from bench.service.keeper import STOP_FAILED, Order, kept, last_lines
from bench.spec.environments import Environment
from bench.spec.events import Caution, Event, Fact, Resolved
from bench.spec.secrets import redacted
from bench.spec.servers import Server

PREFIX = "server | "


@dataclass(frozen=True)
class Hosted:
    server: Server  # with its address
    log: Path
    process: "subprocess.Popen[bytes] | None" = None

    def death(self) -> str | None:
        """Why the run cannot go on, if a server that we launched has gone."""
        if self.process is None or self.process.poll() is None:
            return None
        ending = last_lines(self.log, PREFIX)
        return f"The server {self.server.name} stopped by itself. Check its launch command. Its log ends:\n{ending}"


@contextmanager
def hosted(
    server: Server, environment: Environment, gpus: Sequence[Gpu], log: Path, events: list[Event]
) -> Iterator[Hosted]:
    """Adds to `events` what the declaration tells. On leaving, a launched server has stopped."""
    if not server.launch:
        events += [Resolved(server.hardware or None), Fact("address", server.url)]
        yield Hosted(server, log)
        return
    own = gpu_names([gpu.name for gpu in gpus]) if gpus else f"{cpu_name()}, {os.cpu_count()} CPUs"
    variables = environment.process_variables() | {"CUDA_VISIBLE_DEVICES": visible(gpus)}
    secrets = server.secrets(variables) + environment.secrets()
    events += [Resolved(server.hardware or own), Fact("launch", redacted(server.launch, secrets))]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch, stop = (
        command.replace("{port}", str(port)).replace("{gpus}", visible(gpus))
        for command in (server.launch, server.stop)
    )
    with kept(Order(launch, stop, PREFIX, secrets, variables), server.folder, log) as process:
        yield Hosted(replace(server, url=f"http://127.0.0.1:{port}"), log, process)
    if process.returncode == STOP_FAILED:
        events.append(Caution(f"Stopping {server.name} failed, so it may still be running. See the log."))
