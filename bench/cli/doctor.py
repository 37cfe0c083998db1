"""`doctor`."""

from typing import Annotated

from bench.cli.options import Place, Settings, argument, pairs
from bench.cli.run import requests_for
from bench.cli.terminal import inert
from bench.spec.errors import InputError, RunError
from storage.errors import StorageError


def doctor(
    place: Place,
    target: Annotated[str | None, argument("SUITE_OR_BENCHMARK", "check only this (default: everything)")] = None,
    settings: Settings = None,
) -> int:
    """Check the config, GPUs, servers and models, without a run.

    It also checks environments, notification targets and input files. It generates, prepares, launches and sends
    nothing, and uses this shell's environment variables. With only `--set`, it checks a `throughput` run. With
    `--service`, it checks only that service.

    Exit status: 1 if it finds a problem.

    Examples:
        inferwatch doctor
        inferwatch doctor --set url=localhost:8000
    """
    from bench.cli import diagnosis

    if place.service:
        if target or settings:
            raise InputError("through --service, doctor checks only the service itself. Leave the rest out.")
        checks = diagnosis.of_service(place.client())
    elif target or settings:
        here = place.this_machine("doctor")
        checks = diagnosis.of_requests(here, requests_for(here, target or "throughput", pairs("--set", settings)))
    else:
        checks = diagnosis.of_everything(place.this_machine("doctor"))
    problems = 0
    for subject, check in checks:
        try:
            print(inert(f"ok       {subject}: {check()}"), flush=True)
        except (InputError, RunError, StorageError) as error:
            print(inert(f"PROBLEM  {subject}: {error}"), flush=True)
            problems += 1
    return 1 if problems else 0
