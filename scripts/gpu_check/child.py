"""One check, inside its own process. Its arguments are the function, and the JSON of its Setup and its arguments."""

import json
import pkgutil
import resource
import sys
import traceback

from bench import startup

from .check import Failed, Setup, Skipped

FIGURES, VERDICT = "figures.txt", "verdict.json"


def main(function: str, setup: Setup, arguments: dict[str, object]) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a check that hangs is aborted
    try:
        startup.begin()
        run = pkgutil.resolve_name(function)
        startup.end()
        with (setup.folder / FIGURES).open("w", buffering=1) as figures:
            for line in run(setup, **arguments):
                print(line, file=figures)
        verdict = {"status": "passed"}
    except Skipped as skip:
        verdict = {"status": "skipped", "reason": str(skip)}
    except Failed as failure:
        verdict = {"status": "failed", "reason": str(failure)}
    except Exception as error:
        traceback.print_exception(error)
        verdict = {"status": "failed", "reason": f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"}
    (setup.folder / VERDICT).write_text(json.dumps(verdict))


if __name__ == "__main__":
    main(sys.argv[1], Setup.from_json(sys.argv[2]), json.loads(sys.argv[3]))
