"""Sets up the software of a run: prepares its environment, finds the revision to measure, and builds that."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bench.runner import checkout, revisions
from bench.runner.build_lock import machine_for
from bench.runner.builds import Build
from bench.runner.environment import find_edits, run_prepare, software_facts
from bench.runner.gpus import Gpu
from bench.runner.spec import RunSpec
from bench.spec.environments import Environment
from bench.spec.events import BUILD_SECONDS, Event, Fact, Progress


def set_up(
    spec: RunSpec,
    gpus: Sequence[Gpu],
    events: list[Event],
    log: Path,
    cache_dir: Path,
    cancel: threading.Event,
    on_progress: Callable[[Progress], None],
) -> Environment:
    """Returns the environment with its tree and its commit, unless the run is cancelled. Adds its facts to `events`."""
    environment, takes_revisions = spec.resources.environment, spec.resources.takes_revisions
    revision = revisions.checked(environment, spec.commit, is_trusted=True) if spec.commit and takes_revisions else ""
    edits = None if revision else find_edits(environment)
    if spec.prepare and environment.prepare and not revision:
        on_progress(Progress(f"Preparing the environment {environment.name}"))
        run_prepare(environment, gpus, log, cancel)
    if cancel.is_set():
        return environment
    described = checkout.describe(environment, edits, revision) if environment.checkout else []
    commit = next((each.value for each in described if isinstance(each, Fact) and each.name == "commit"), revision)
    if not revision:
        checkout.require_commit(environment, spec.commit)
    events += described
    environment = replace(environment, commit=commit)
    if takes_revisions and environment.build:
        build = Build.of(environment, commit, b"" if revision else checkout.patch(environment), cache_dir)
        if not build.reuse(log):
            with machine_for(building=True, cancel=cancel, on_progress=on_progress):
                on_progress(Progress(f"Building {environment.name} at {commit[:12]}", is_build=True))
                started = time.monotonic()
                try:
                    build.make(gpus, log, cancel)
                finally:
                    events.append(Fact(BUILD_SECONDS, round(time.monotonic() - started, 1)))
        environment = build.environment
    if not cancel.is_set():
        events += software_facts(environment, in_process=not spec.resources.server)
    return environment
