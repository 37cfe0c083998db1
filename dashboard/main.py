"""The `inferwatch` program. It hands the commands a way to serve the pages, which they cannot import."""

import sys
from typing import TYPE_CHECKING

from bench.cli import main as cli

if TYPE_CHECKING:
    from bench.service.service import Service


def _serve(service: "Service", host: str, port: int) -> None:
    from dashboard.server import serve  # Streamlit takes a second to import

    serve(service, host, port)


def main() -> None:
    sys.exit(cli.main(None, _serve))


if __name__ == "__main__":
    main()
