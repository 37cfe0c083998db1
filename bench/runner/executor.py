"""Executes a run in a fresh child process, so that a crash or an out-of-memory kill costs one run."""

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
from bench.config.permissions import users_umask
from bench.runner import kept
from bench.runner.build_lock import machine_for
from bench.runner.gpus import Gpu, read_again, visible
from bench.runner.logs import copied_to
from bench.runner.outcome import Outcome
from bench.runner.scrubbing import RunSecrets
from bench.runner.servers import RunServers
from bench.runner.setup import set_up
from bench.runner.spec import RunSpec
from bench.spec.environments import Environment
from bench.spec.errors import InputError, RunError
from bench.spec.events import Caution, End, Event, Fact, Progress, Resolved, ServerReady, SwitchServer, decode
from bench.spec.job import Job
from storage.records import now

BOOTSTRAP = Path(bench.__file__).with_name("bootstrap.py")
POLL_SECONDS = 0.2
EXIT_SECONDS = 5.0  # after its last event, for exit handlers
KILL_SECONDS = 30.0  # a process that is stuck in a driver outlasts even SIGKILL
MAX_EVENT_BYTES = 1 << 30


def execute(
    spec: RunSpec,
    reserved: Sequence[Gpu],
    *,
    log: Path,
    cache_dir: Path,
    cancel: threading.Event,
    on_progress: Callable[[Progress], None],
) -> Outcome:
    """The run sees only its GPUs. When this returns, no process of the run is left, apart from a server to be kept."""
    started_at, gpus = now(), reserved[: spec.resources.gpus]
    events: list[Event] = [Resolved(identity=spec.job().input_hashes())]
    events += [Fact("driver", gpus[0].driver), Fact("gpu_indices", [gpu.index for gpu in gpus])] if gpus else []
    described: list[Event] = []
    secrets, running = RunSecrets(spec), kept.take(spec)
    try:
        environment = set_up(spec, gpus, described, log, cache_dir, cancel, on_progress)
        with machine_for(building=False, cancel=cancel, on_progress=on_progress):
            if cancel.is_set():
                ending = Outcome("cancelled")
            else:
                on_progress(Progress("Starting"))
                ending = _measure(
                    spec, environment, gpus, secrets, events, log, cache_dir, cancel, on_progress, running
                )
    except (RunError, InputError) as error:
        ending = Outcome("failed", str(error))
    except OSError as error:
        ending = Outcome("failed", f"The run could not be started on {platform.node()}: {error}")
    finally:
        if running and not kept.has(running):
            running.close()
    ending = replace(ending, error=ending.error and secrets.scrub_certain(ending.error))
    # The environment's facts go last, and so win: beside a server, the child only sees the client's variables.
    return replace(ending, started_at=started_at, finished_at=now(), worker=platform.node(), events=events + described)


def _measure(
    spec: RunSpec,
    environment: Environment,
    gpus: Sequence[Gpu],
    secrets: RunSecrets,
    events: list[Event],
    log: Path,
    cache_dir: Path,
    cancel: threading.Event,
    on_progress: Callable[[Progress], None],
    running: RunServers | None,
) -> Outcome:
    """Adds to `events` what the run reports. `running` is the server that the run before has left for it."""
    job, gpus, servers = spec.job(), read_again(gpus), spec.resources.servers
    seconds, overdue = _time_limit(spec)
    deadline = time.monotonic() + seconds
    ending: Outcome | None = None
    death: str | None = None  # of a launched server, in words
    is_ready = False  # the server that was launched last
    with contextlib.ExitStack() as resources:
        host, baseline, shared = None, spec.resources.baseline, spec.resources.server_gpus
        for_servers, gpus = gpus[:shared], gpus[shared:]
        if servers:
            host = running or RunServers(
                servers,
                environment,
                for_servers,
                log,
                events,
                secrets.in_settings,
                keep_text=spec.settings.keep_text,
                is_measured=bool(spec.resources.server),
            )
            resources.enter_context(stopping := contextlib.ExitStack()).callback(host.close)
            if running:
                running.hand_over(log, events)
            job = replace(job, baseline=asdict(host.servers[-1]) if baseline else None)
        if host and spec.resources.server:
            # The environment is the server's. The client stays the same, so that it is never what changed.
            job, environment = replace(job, server=asdict(host.servers[0])), Environment()
            if host.servers[0].launch:
                job = replace(job, measured_gpus=[gpu.uuid for gpu in for_servers[: host.servers[0].gpus]])
        elif gpus:  # or a torch without CUDA would quietly use the CPU, whose slot this run does not hold
            job = replace(job, settings=job.settings | {"device": "cuda"}, measured_gpus=[gpu.uuid for gpu in gpus])
        output = resources.enter_context(copied_to(log, secrets.scrub))
        process, pipe = resources.enter_context(_child(job, environment, gpus, output, cache_dir))
        for event in map(secrets.removed_from, _events(process, pipe)):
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
            elif host and isinstance(event, SwitchServer):
                death, is_ready = death or host.death(), False
                host.take_turn(event)
            elif isinstance(event, ServerReady):
                is_ready = True
            elif event is not None:
                events.append(event)
            if host and (event is None or ending) and (latest := host.death()):
                death = latest
                if not is_ready:  # else the run notices, and a sweep ends with what it has measured
                    ending = Outcome("failed", death)
            if ending:
                break
        if host and spec.keep_server and ending and ending.status == "succeeded" and host.can_be_kept:
            stopping.pop_all()
            kept.keep(spec, host)
    if host:  # the run may have ended before the server's supervisor did
        death = death or host.death()
    if death and ending and ending.status == "succeeded":
        events.append(Caution(death))
    elif death and not cancel.is_set():
        ending = Outcome("failed", death)
    return ending or Outcome("failed", _explain_exit(process.returncode))


def _time_limit(spec: RunSpec) -> tuple[float, str]:
    """The seconds that the run may take, and its error if it takes longer."""
    limits = [(spec.settings.timeout_s, f"The run was stopped after {spec.settings.timeout_s:g} s. Raise timeout_s.")]
    for server in spec.resources.servers:
        error = f"The run was stopped, since the hours of {server.name} ({server.hours}) ended. Start it earlier."
        limits.append((server.seconds_allowed(now()), error))
    return min(limits)


@contextlib.contextmanager
def _child(
    job: Job, environment: Environment, gpus: Sequence[Gpu], output: int, cache_dir: Path
) -> Iterator[tuple["subprocess.Popen[bytes]", IO[bytes]]]:
    variables = environment.process_variables() | {
        "CUDA_VISIBLE_DEVICES": visible(gpus),
        "DISABLE_SAFETENSORS_CONVERSION": "1",  # or transformers asks an outside service to convert a model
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
        with os.fdopen(write_fd, "wb"):
            process = subprocess.Popen(
                [environment.interpreter or sys.executable, "-P", BOOTSTRAP, str(write_fd), cache_dir],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                pass_fds=[write_fd],
                cwd=folder,
                env=variables,
                start_new_session=True,
                umask=users_umask(),
            )
        feeder = threading.Thread(target=_feed, args=(process, job), daemon=True)  # it may hang before it reads
        feeder.start()
        try:
            yield process, pipe
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):  # the second is macOS's way to say it
                os.killpg(process.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired, BrokenPipeError):
                process.wait(KILL_SECONDS)
                feeder.join()
                assert process.stdin is not None
                process.stdin.close()


def _feed(process: "subprocess.Popen[bytes]", job: Job) -> None:
    assert process.stdin is not None
    with contextlib.suppress(BrokenPipeError):  # it died at once, which its exit status will explain
        process.stdin.writelines((job.to_json().encode(), b"\n"))
        process.stdin.flush()


def _events(process: "subprocess.Popen[bytes]", pipe: IO[bytes]) -> Iterator[Event | None]:
    """The events until the process exits, and None whenever it has been quiet for a moment."""
    unfinished, closed, size = b"", False, 0
    while True:
        exited = process.poll() is not None
        if select.select([] if closed else [pipe], [], [], POLL_SECONDS)[0]:
            chunk = pipe.read(1 << 16)
            closed, size = not chunk, size + len(chunk)
            if size > MAX_EVENT_BYTES:
                raise RunError(
                    f"The run reported over {MAX_EVENT_BYTES >> 30} GB of records. Use fewer cases or points."
                )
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
    return f"The run's process {how} before it finished. `inferwatch show RUN --log` may say why."
