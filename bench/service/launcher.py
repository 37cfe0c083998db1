"""Has a run's server ready at an address for as long as the run lasts, and says what it is."""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bench.measure.machine import cpu_name, gpu_names
from bench.service import keeper
from bench.service.gpus import Gpu, visible
from bench.spec.events import Caution, Event, Fact, Resolved
from bench.spec.servers import Server, redacted

LAST_LINES = 4


@dataclass(frozen=True)
class Hosted:
    server: Server  # with its address
    log: Path
    process: "subprocess.Popen[bytes] | None" = None

    def death(self) -> str | None:
        """Why the run cannot go on, if a server that we launched has gone."""
        if self.process is None or self.process.poll() is None:
            return None
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - 4096))
            lines = file.read().decode(errors="replace").splitlines()
        last = [line.removeprefix(keeper.PREFIX) for line in lines if line.startswith(keeper.PREFIX)][-LAST_LINES:]
        return (
            f"The server {self.server.name} stopped by itself. Check its launch command. Its log ends:\n"
            + "\n".join(last)
        )


@contextmanager
def hosted(server: Server, gpus: Sequence[Gpu], log: Path, events: list[Event]) -> Iterator[Hosted]:
    """Adds to `events` what the declaration tells. On leaving, a launched server has stopped."""
    if not server.launch:
        events += [Resolved(server.hardware or None), Fact("address", server.url)]
        yield Hosted(server, log)
        return
    own = gpu_names([gpu.name for gpu in gpus]) if gpus else f"{cpu_name()}, {os.cpu_count()} CPUs"
    events += [Resolved(server.hardware or own), Fact("launch", redacted(server.launch, server.secrets()))]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    order = {
        name: command.replace("{port}", str(port)).replace("{gpus}", visible(gpus))
        for name, command in (("launch", server.launch), ("stop", server.stop))
    }
    with log.open("ab") as log_file:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", keeper.__name__],
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=subprocess.STDOUT,
            cwd=server.folder,
            env=os.environ | {"CUDA_VISIBLE_DEVICES": visible(gpus)},
            start_new_session=True,
        )
    assert process.stdin is not None
    try:
        process.stdin.write(json.dumps(order | {"secrets": server.secrets()}).encode() + b"\n")
        process.stdin.flush()
        yield Hosted(replace(server, url=f"http://127.0.0.1:{port}"), log, process)
    finally:
        with suppress(BrokenPipeError):
            process.stdin.close()
        if process.wait() == keeper.STOP_FAILED:
            events.append(Caution(f"Stopping {server.name} failed, so it may still be running. See the log."))
