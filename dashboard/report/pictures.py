"""Draws charts as SVG, in a child process: `python -m` this.

The library brings a JavaScript engine, which ends its whole process when it cannot have the memory that it asks for.
"""

import json
import logging
import resource
import subprocess
import sys
import threading
from collections.abc import Sequence
from typing import Any

log = logging.getLogger("inferwatch")

MAX_SECONDS = 90.0  # a command waits two minutes for the service
_TURN = threading.Lock()  # each child takes hundreds of MB


def draw(charts: Sequence[dict[str, Any]]) -> list[str] | None:
    """From Vega-Lite specifications. None if they cannot be drawn."""
    command = [sys.executable, "-P", "-m", __name__]
    try:
        with _TURN:
            child = subprocess.run(
                command, input=json.dumps(charts).encode(), capture_output=True, timeout=MAX_SECONDS, check=True
            )
    except (subprocess.SubprocessError, OSError) as error:
        log.warning("The report's charts could not be drawn, as happens under `ulimit -v`. %s", error)
        return None
    return list(json.loads(child.stdout))


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must not leave a core file in the user's folder
    import vl_convert

    json.dump([vl_convert.vegalite_to_svg(chart, allowed_base_urls=[]) for chart in json.load(sys.stdin)], sys.stdout)


if __name__ == "__main__":
    main()
