"""The commands about the service itself: `serve`, `tokens` and `health`."""

import socket
from contextlib import closing
from typing import Annotated

from bench.cli.options import Place, option
from bench.cli.terminal import log_to_terminal, tell
from bench.spec.errors import InputError
from bench.spec.light import cannot_load_models
from bench.spec.servers import is_loopback

DEFAULT_PORT = 8501


def serve(
    place: Place,
    host: Annotated[
        str,
        option(metavar="HOST", help="the address to listen on; any but loopback requires tokens (default: 127.0.0.1)"),
    ] = "127.0.0.1",
    port: Annotated[
        int | None, option(metavar="PORT", help="the port (default: 8501, or a free one if that is taken)")
    ] = None,
    no_starter: Annotated[bool, option("--no-starter", help="do not queue or schedule the starter benchmarks")] = False,
    require_token: Annotated[
        bool, option("--require-token", help="require tokens on loopback too; use this behind a proxy")
    ] = False,
    no_local_worker: Annotated[
        bool, option("--no-local-worker", help="run nothing on this machine, only on workers that join")
    ] = False,
) -> None:
    """Start the scheduler, the dashboard and the API.

    They share one port, and the address is printed. The first start writes the config file. Until that declares a
    benchmark, the built-in starter benchmarks run at the first start and then every night at 02:00. Ctrl-C or SIGTERM
    stops the service, and puts runs in progress back in the queue.

    Examples:
        inferwatch serve
        inferwatch serve --port 8501 --require-token --no-local-worker
    """
    from bench.config.load import write_first_config
    from bench.service.api.tokens import Keys, load_tokens
    from bench.service.service import Service

    host, here = "127.0.0.1" if host == "localhost" else host, place.this_machine("serve")
    if not place.config and not here.home.config.exists():
        write_first_config(here.home.config)
    config, required = here.config(), load_tokens(here.home) if require_token or not is_loopback(host) else {}
    log_to_terminal()
    if not no_starter and not config.declared and (reason := cannot_load_models()):
        tell(f"The starter benchmarks are left out. {reason}")
    starters = not no_starter and not cannot_load_models()
    with closing(Service(here.home, config, starters=starters, local_worker=not no_local_worker)) as service:
        place.serve(service, host, _choose_port(host, port), Keys(required | {"owner": service.token}))


def tokens(
    place: Place,
    renew: Annotated[bool, option("--renew", help="make new tokens; they apply once the service restarts")] = False,
) -> None:
    """Show the tokens for the dashboard and the API.

    The viewer token can read everything. The operator token can also start runs and change things.
    INFERWATCH_VIEWER_TOKEN and INFERWATCH_TOKEN override them. `--renew` and a restart also sign every browser out.

    Examples:
        inferwatch tokens
        inferwatch tokens --renew
    """
    from bench.service.api.tokens import load_tokens

    for role, token in load_tokens(place.this_machine("tokens").home, renew=renew).items():
        print(f"{role:<9}{token}")
    if renew:
        tell("Start the service again to end the earlier ones. A token that a variable gives stays as it is.")


def health(place: Place) -> None:
    """Check that the service, or a worker on this machine, is healthy.

    Exit status: 0 if it is, otherwise 1, with the reason.

    Examples:
        inferwatch health
    """
    place.client().check_health()
    print("ok")


def _choose_port(host: str, wanted: int | None) -> int:
    for port in (DEFAULT_PORT, 0) if wanted is None else (wanted,):
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", error)).partition(" (")[0]
    raise InputError(f"cannot listen on {host} port {port}: {reason}. Choose another with --port.")
