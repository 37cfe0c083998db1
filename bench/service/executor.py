"""Runs a job in a fresh child process, so that a crash or an out-of-memory kill costs one run."""

import contextlib
import os
import platform
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import IO

import bench
from bench.service.gpus import Gpu, visible
from bench.service.launcher import hosted
from bench.service.outcome import Outcome
from bench.service.slots import Reservation
from bench.spec.events import End, Event, Fact, Progress, Resolved, decode
from bench.spec.job import Job
from bench.spec.series import digest
from bench.spec.servers import Server
from storage.records import now

BOOTSTRAP = Path(bench.__file__).with_name("bootstrap.py")
POLL_SECONDS = 0.2
EXIT_SECONDS = 5.0  # after its last event, for exit handlers


def execute(
    job: Job,
    reservation: Reservation,
    *,
    log: Path,
    cache_dir: Path,
    cancel: threading.Event,
    on_progress: Callable[[Progress], None],
) -> Outcome:
    """The run sees only its GPUs. When this returns, no process of the run is left, nor a server that it launched."""
    started_at, gpus = now(), reservation.gpus
    seconds, overdue = _time_limit(job, reservation.server)
    deadline = time.monotonic() + seconds
    events: list[Event] = [Resolved(identity={name: digest(rows) for name, rows in job.inputs.items()})]
    events += [Fact("driver", gpus[0].driver), Fact("gpu_indices", [gpu.index for gpu in gpus])] if gpus else []
    ending: Outcome | None = None
    with contextlib.ExitStack() as resources:
        host = resources.enter_context(hosted(reservation.server, gpus, log, events)) if reservation.server else None
        if host:
            job = replace(job, server=asdict(host.server))
        elif gpus:  # or a torch without CUDA would quietly use the CPU, whose slot this run does not hold
            job = replace(job, settings=job.settings | {"device": "cuda"})
        process, pipe = resources.enter_context(_child(job, gpus, log, cache_dir))
        for event in _events(process, pipe):
            if isinstance(event, End):
                ending = Outcome("failed", event.error) if event.error else Outcome("succeeded")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(EXIT_SECONDS)
            elif cancel.is_set():
                ending = Outcome("cancelled")
            elif time.monotonic() > deadline:
                ending = Outcome("failed", overdue)
            elif isinstance(event, Progress):
                on_progress(event)
            elif event is not None:
                events.append(event)
            if host and (event is None or ending) and (death := host.death()):
                ending = Outcome("failed", death)
            if ending:
                break
    ending = ending or Outcome("failed", _explain_exit(process.returncode))
    return replace(ending, started_at=started_at, finished_at=now(), worker=platform.node(), events=events)


def _time_limit(job: Job, server: Server | None) -> tuple[float, str]:
    """Its seconds, and what to say when they are up."""
    timeout_s = job.settings["timeout_s"]
    if server and (allowed := server.seconds_allowed(now())) < timeout_s:
        return (
            allowed,
            f"The run was stopped, since the hours of {server.name} ({server.hours}) ended. Start it earlier.",
        )
    return timeout_s, f"The run was stopped after {timeout_s:g} s. Raise timeout_s."


@contextlib.contextmanager
def _child(
    job: Job, gpus: Sequence[Gpu], log: Path, cache_dir: Path
) -> Iterator[tuple["subprocess.Popen[bytes]", IO[bytes]]]:
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": visible(gpus),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONIOENCODING": "utf-8:replace",
    }
    read_fd, write_fd = os.pipe()
    # In an empty folder, a hub name cannot be mistaken for a relative path.
    with (
        os.fdopen(read_fd, "rb", buffering=0) as pipe,
        tempfile.TemporaryDirectory(prefix="inferwatch-run-") as folder,
    ):
        with os.fdopen(write_fd, "wb"), log.open("ab") as log_file:
            process = subprocess.Popen(
                [sys.executable, "-P", BOOTSTRAP, str(write_fd), cache_dir],
                stdin=subprocess.PIPE,
                stdout=log_file,
                stderr=subprocess.STDOUT,
                pass_fds=[write_fd],
                cwd=folder,
                env=environment,
                start_new_session=True,
            )
        assert process.stdin is not None
        try:
            with contextlib.suppress(BrokenPipeError):  # it died at once, which its exit status will explain
                process.stdin.write(job.to_json().encode() + b"\n")
                process.stdin.flush()
            yield process, pipe
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the second is macOS's way to say it
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()


def _events(process: "subprocess.Popen[bytes]", pipe: IO[bytes]) -> Iterator[Event | None]:
    """The events until the process exits, and None whenever it has been quiet for a moment."""
    unfinished, closed = b"", False
    while True:
        exited = process.poll() is not None
        if select.select([] if closed else [pipe], [], [], POLL_SECONDS)[0]:
            chunk = pipe.read(1 << 16)
            closed = not chunk
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            yield from map(decode, lines)
        elif exited:
            return
        else:
            yield None


def _explain_exit(code: int) -> str:
    if code == -signal.SIGKILL:
        return "The run's process was killed, most often for want of memory. Try a smaller model or batch."
    how = f"died of a signal ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"
    return f"The run's process {how} before it finished. Its log may say why."
