"""The `inferwatch` program. It hands the commands the pages and the reports, which they cannot import."""

import sys
from typing import TYPE_CHECKING

from bench import startup
from bench.cli import main as cli
from dashboard.report import render

if TYPE_CHECKING:
    from bench.service.api.tokens import Keys
    from bench.service.service import Service


def _serve(service: "Service", host: str, port: int, keys: "Keys") -> None:
    from dashboard.server import serve  # Streamlit takes a second to import

    startup.end()
    serve(service, host, port, keys)


def main() -> None:
    startup.begin()
    sys.exit(cli.main(None, _serve, render))


if __name__ == "__main__":
    main()
