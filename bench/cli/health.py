"""For a container's health check: of whichever runs on the data directory, a service or workers."""

from argparse import Namespace

from bench.cli.options import open_data
from bench.service.client import Client
from bench.spec.errors import RunError


def main(arguments: Namespace) -> int:
    if isinstance(home := open_data(arguments), Client):
        home.call("GET", "/health")
    elif announced := home.announced():
        if problems := Client(*announced).call("GET", "/status")["problems"]:
            raise RunError(" ".join(problems))
    elif not home.has_joined_worker():
        raise RunError(f"Neither a service nor a connected worker is running on {home.path}.")
    print("ok")
    return 0
