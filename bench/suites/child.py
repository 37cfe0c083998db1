"""A run, inside its own process: takes a job, and reports events."""

import os
import pkgutil
import subprocess
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bench import startup
from bench.measure import machine
from bench.measure.context import Context
from bench.spec.errors import InputError, RunError
from bench.spec.events import End, Event, Progress, encode
from bench.spec.job import Job
from bench.spec.servers import Server
from bench.spec.settings import parse_settings
from bench.spec.suite import Suite
from bench.suites.confinement import confined
from bench.suites.private import without_text
from storage.records import Detail, Result, Sample


def measure(job: Job, cache_dir: Path, emit: Callable[[Event], None]) -> None:
    suite: Suite[Any] = pkgutil.resolve_name(job.source).form_for(job.settings)
    settings = parse_settings(suite.settings, job.settings)
    server, baseline = (Server(**each) if each else None for each in (job.server, job.baseline))
    bench = Context(
        emit,
        seed=settings.seed,
        inputs=job.inputs,
        cache_dir=cache_dir,
        server=server,
        baseline=baseline,
        previous=[Result(**each) for each in job.previous],
        measured_gpus=job.measured_gpus,
    )
    bench.progress("Starting")
    bench.facts(machine.facts_beside(server) if server else machine.facts())
    samples = []
    run = pkgutil.resolve_name(suite.run) if isinstance(suite.run, str) else suite.run
    startup.end()
    for record in run(settings, bench):
        emit(without_text(record, suite) if isinstance(record, Detail) and not settings.keep_text else record)
        if isinstance(record, Sample):
            samples.append(record)
    bench.report_neighbours()
    for finding in suite.summarise(settings, samples):
        emit(finding)


def main(events_fd: int, cache_dir: Path) -> None:
    """Events have a pipe of their own, so that whatever a library prints ends up in the log."""
    os.set_inheritable(events_fd, False)
    with os.fdopen(events_fd, "w", buffering=1) as pipe:

        def emit(event: Event) -> None:
            if isinstance(event, Progress):
                print(event.message, flush=True)
            pipe.write(encode(event) + "\n")

        job_line = sys.stdin.buffer.readline().decode()
        _die_with_parent()
        machine.be_first_to_go()
        try:
            job = Job.from_json(job_line)
            del job_line  # with a large trace, it is tens of megabytes
            with confined(emit) if job.confined else nullcontext():
                measure(job, cache_dir, emit)
        except Exception as error:
            emit(End(_explain(error)))
        else:
            emit(End())


def _explain(error: Exception) -> str:
    if isinstance(error, RunError | InputError):
        message = str(error)
    elif isinstance(error, ModuleNotFoundError):
        message = f"This run needs the package {error.name}. Install it into {sys.executable}."
    elif isinstance(error, MemoryError) or "OutOfMemory" in type(error).__name__ or "allocate memory" in str(error):
        traceback.print_exception(error)
        message = "Out of memory. Use a smaller model or batch, shorter prompts or a narrower dtype."
    else:
        traceback.print_exception(error)
        message = f"{type(error).__name__}: {str(error).partition(chr(10))[0]} (the log has the rest)"
    print(f"Failed: {message}", flush=True)
    return message


def _die_with_parent() -> None:
    """The parent holds our standard input open for as long as it lives, however it dies.

    A process watches that, and not a thread: it also acts when we hang in native code, or were killed ourselves.
    """
    subprocess.Popen(["/bin/sh", "-c", 'while read -r _; do :; done; rmdir "$PWD" 2>/dev/null; kill -9 0'])
