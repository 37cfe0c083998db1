"""The commands for workers on other machines: `credentials`, `worker` and `workers`."""

import platform
import shlex
from pathlib import Path
from typing import Annotated

from bench import startup
from bench.cli.options import Json, Pairs, Place, argument, option
from bench.cli.terminal import log_to_terminal, print_json, print_table, tell
from bench.config.toml_tables import NAME
from bench.scheduling.remote import require_extra
from bench.service.records import WorkerInfo
from bench.spec.display import when
from bench.spec.errors import InputError

_FILE = "worker-credentials.json"


def credentials(
    place: Place,
    address: Annotated[
        str | None,
        option(
            metavar="HOST[:PORT]", help="where workers reach the service; required the first time (default port: 8786)"
        ),
    ] = None,
    listen: Annotated[
        str | None,
        option(
            metavar="HOST[:PORT]",
            help="where the service listens (default: every interface, or loopback for a loopback address)",
        ),
    ] = None,
    renew: Annotated[
        bool, option("--renew", help="revoke all earlier files at once; one alone cannot be revoked")
    ] = False,
    output: Annotated[
        str, option("-o", "--output", metavar="FILE", help=f"the file to write (default: {_FILE})")
    ] = _FILE,
) -> None:
    """Write the credentials file with which workers join this service.

    Run it on the service's machine, whether or not the service is running. One file serves any number of workers, for
    ten years. Keep it secret: whoever has it can run code on the service and on its workers.

    Examples:
        inferwatch credentials --address bench.example.com
    """
    home, file = place.this_machine("credentials").home, Path(output).expanduser()
    require_extra()
    from bench.scheduling.remote.credentials import Credentials, for_service, for_worker, host_and_port, with_address

    if file.resolve() == home.fleet or file.is_dir() or not file.parent.is_dir():
        raise InputError(f"{file} cannot be the workers' file. Name a new file in a folder that exists, with -o.")
    try:
        before = Credentials.read(home.fleet) if home.fleet.exists() else None
    except InputError as error:
        if not renew:
            raise InputError(f"{error} Add --renew and --address to replace them.") from None
        before = None
    if not (address := address or (before.address if before else None)):
        raise InputError("say where workers reach this machine, as in --address bench.example.com.")
    listen = listen or (before.listen if before and host_and_port(address) == before.address else None)
    own = with_address(before if before and not renew else for_service(), address, listen)
    for_worker(own).write(file)
    own.write(home.fleet)
    print(file)
    tell(
        f"The service listens for workers on {own.listen}, and they connect to {own.address}. Copy the file to each, "
        f"and run there:\n  inferwatch worker {shlex.quote(file.name)}\n"
        "Keep it secret: whoever has it can run code on the service and on its workers."
    )


def worker(
    place: Place,
    file: Annotated[str, argument("FILE", "the file that `inferwatch credentials` wrote")],
    name: Annotated[str | None, option(metavar="NAME", help="the worker's name (default: the host name)")] = None,
    gpus: Annotated[
        str | None, option(metavar="0,1", help="the GPUs that runs may use, by index; or none (default: all)")
    ] = None,
    tag: Annotated[
        Pairs, option(metavar="TAG", help="a tag that benchmarks can require in `needs`; may be repeated")
    ] = None,
) -> None:
    """Join a service on another machine, and execute its runs.

    Both need the same release of Inferwatch, with the extra `fleet`. The worker connects outwards over mutual TLS, so
    it needs no open port, and it reconnects by itself. Ctrl-C or SIGTERM puts its runs back in the queue.

    Examples:
        inferwatch worker worker-credentials.json --name gpu-1 --gpus 0,1 --tag quiet
    """
    home = place.this_machine("worker").home
    require_extra()
    from bench.runner.gpus import find_gpus
    from bench.scheduling.remote.agent import work
    from bench.scheduling.remote.credentials import Credentials
    from bench.scheduling.workers import this_machine

    startup.end()
    given = Credentials.read(Path(file).expanduser())
    if given.authority_key:
        raise InputError("that is the service's own file, which stays there. Use what `inferwatch credentials` writes.")
    own_name, tags = name or platform.node(), [word.strip() for each in tag or () for word in each.split(",")]
    if wrong := [word for word in (own_name, *tags) if not NAME.fullmatch(word)]:
        raise InputError(
            f"{wrong[0]!r} is no name or tag. Use up to 100 letters, digits, dots, dashes and underscores."
        )
    allowed = _indices(gpus)
    if absent := find_gpus(allowed).absent:
        raise InputError(f"GPU {min(absent)} is absent, or hidden by CUDA_VISIBLE_DEVICES. Correct --gpus.")
    log_to_terminal()
    work(home, given, lambda: this_machine(own_name, find_gpus(allowed), tags, is_local=False))


def workers(
    place: Place,
    forget: Annotated[str | None, option(metavar="NAME", help="forget a worker that has left for good")] = None,
    as_json: Json = False,
) -> None:
    """List the service's workers.

    `--json` prints a list. Each worker has `name`, `cpu`, `memory_gb`, `gpus`, `gpu_problems`, `tags`, `kinds` of
    hardware, `version`, `is_local`, `away_since`, and the ids of the runs that it is `running`.

    Examples:
        inferwatch workers
        inferwatch workers --forget gpu-1
    """
    client = place.client()
    if forget:
        client.forget_worker(forget)
    if as_json:
        print_json(client.workers())
        return
    rows = [
        (each.name, _state(each), "; ".join(each.kinds), str(len(each.gpus)), ",".join(each.tags), each.version)
        for each in client.workers()
    ]
    print_table(("worker", "state", "hardware", "GPUs", "tags", "version"), rows, numeric=(3,))


def _state(worker: WorkerInfo) -> str:
    if worker.away_since:
        return f"away since {when(worker.away_since)}"
    return f"running {', '.join(worker.running)}" if worker.running else "idle"


def _indices(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [] if text == "none" else [int(index) for index in text.split(",")]
    except ValueError:
        raise InputError(f"--gpus takes indices such as 0,1, or none; got {text!r}.") from None
