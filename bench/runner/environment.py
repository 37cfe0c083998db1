"""Gets a run's environment ready, and finds out what is in it."""

import json
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from bench.measure import packages
from bench.runner import checkout
from bench.runner.gpus import Gpu, visible
from bench.runner.probing import output_of
from bench.runner.supervisor import Order, last_lines, supervised
from bench.spec.environments import Environment
from bench.spec.errors import RunError
from bench.spec.events import Event, Fact

POLL_SECONDS = 0.05
OLDEST_PYTHON = (3, 11)


def find_edits(environment: Environment) -> str | None:
    """The checkout's uncommitted changes before it is prepared. `prepare` may be what makes it a checkout."""
    with suppress(RunError):
        return checkout.uncommitted_changes(environment) if environment.checkout else None
    return None


def run_prepare(environment: Environment, gpus: Sequence[Gpu], log: Path, cancel: threading.Event) -> None:
    """Returns when the command has succeeded, or the run is cancelled."""
    if environment.checkout and not Path(environment.checkout).is_dir():
        raise RunError(f"The checkout of {environment.name}, {environment.checkout}, is no folder. Clone it there.")
    folder, what = environment.checkout or environment.folder, f"Preparing {environment.name}"
    run_command(environment, environment.prepare, folder, "prepare", what, gpus, log, cancel)


def run_command(
    environment: Environment,
    command: str,
    folder: str,
    key: Literal["prepare", "build"],
    what: str,
    gpus: Sequence[Gpu],
    log: Path,
    cancel: threading.Event,
) -> None:
    """Returns when it has succeeded, or the run is cancelled. `what` names it in errors."""
    variables, prefix = environment.process_variables() | {"CUDA_VISIBLE_DEVICES": visible(gpus)}, f"{key} | "
    seconds = environment.build_timeout_s if key == "build" else environment.prepare_timeout_s
    deadline = time.monotonic() + seconds
    with supervised(Order(command, "", prefix, environment.secrets(), variables), folder, log) as process:
        while process.poll() is None:
            if cancel.wait(POLL_SECONDS):
                return
            if time.monotonic() > deadline:
                raise RunError(f"{what} was stopped after {seconds:g} s. Raise {key}_timeout_s.")
    if process.returncode:
        ending = last_lines(log, prefix)
        raise RunError(f"{what} failed, so nothing was measured. Check its {key} command. Its log ends:\n{ending}")


def software_facts(environment: Environment, *, in_process: bool) -> list[Event]:
    """With `in_process`, its Python must be able to run a suite."""
    facts: dict[str, Any] = dict(environment.facts())
    if environment.python:
        facts |= _probe(environment)
        if in_process and tuple(map(int, facts["python"].split(".")[:2])) < OLDEST_PYTHON:
            raise RunError(f"{environment.name} has Python {facts['python']}, and a run needs 3.11 or newer.")
    return [Fact(name, value) for name, value in facts.items()]


def _probe(environment: Environment) -> dict[str, Any]:
    # As text: a script's folder would go on sys.path, and Pythons before 3.11 have no -P.
    command = [environment.interpreter, "-c", Path(packages.__file__).read_text()]
    output = output_of(environment, command, "Correct its python.")
    try:
        return dict(json.loads(output.splitlines()[-1]))
    except (ValueError, TypeError, IndexError):
        raise RunError(f"{environment.python} is no Python. Correct the python of {environment.name}.") from None
