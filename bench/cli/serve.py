import logging
import socket
from argparse import Namespace
from contextlib import closing

from bench.cli.options import open_config
from bench.service.config import write_first_config
from bench.service.home import Home
from bench.service.service import Service
from bench.spec.errors import InputError
from bench.spec.servers import is_loopback

DEFAULT_PORT = 8501


def main(arguments: Namespace) -> int:
    host = "127.0.0.1" if arguments.host == "localhost" else arguments.host
    if not is_loopback(host):
        raise InputError(
            f"--host {host}: the service has no login, so it listens on loopback only. "
            f"From another machine, use a tunnel: ssh -L {DEFAULT_PORT}:localhost:{DEFAULT_PORT} HOST"
        )
    home = Home.open(arguments.home)
    if not arguments.config and not home.config.exists():
        write_first_config(home.config)
    config = open_config(arguments, home)
    _log_to_terminal()
    with closing(Service(home, config, starters=not arguments.no_starter)) as service:
        arguments.serve(service, host, _choose_port(host, arguments.port))
    return 0


def _choose_port(host: str, wanted: int | None) -> int:
    for port in (DEFAULT_PORT, 0) if wanted is None else (wanted,):
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            with socket.create_server((host, port), family=family) as probe:
                return int(probe.getsockname()[1])
        except (OSError, OverflowError) as error:
            reason = str(getattr(error, "strerror", error)).partition(" (")[0]
    raise InputError(f"cannot listen on {host} port {port}: {reason}. Choose another with --port.")


def _log_to_terminal() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("inferwatch")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
