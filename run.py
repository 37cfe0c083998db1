#!/usr/bin/env python3
"""Set up .venv when needed, then run `inferwatch ARGS`. No arguments: `serve`. `test`: the tests."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def install(*, dev: bool) -> None:
    """Install unless this checkout, with these requirements, is installed already."""
    requirements = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    wanted = hashlib.sha256(os.fsencode(ROOT) + requirements).hexdigest()
    stamp = VENV / ("installed-dev" if dev else "installed")
    if PYTHON.exists() and stamp.exists() and stamp.read_text() == wanted:
        return
    print(f"Installing into {VENV}. The first time takes a few minutes.", file=sys.stderr)
    if not (PYTHON.exists() and (VENV / "bin" / "pip").exists()):
        step([sys.executable, "-m", "venv", str(VENV)], "On Debian or Ubuntu, install python3-venv.")
    target = ".[dev]" if dev else ".[fleet]"
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--constraint", "constraints.txt"]
    step([*pip, "--editable", target], "Fix what pip reports above, then run this again.")
    for path in (stamp, VENV / "installed"):
        path.write_text(wanted)


def step(command: list[str], remedy: str) -> None:
    # Standard output belongs to the command that follows: it may be JSON.
    if subprocess.run(command, cwd=ROOT, stdout=sys.stderr, check=False).returncode:
        sys.exit(f"The installation failed. {remedy}")


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036 - this file is what an older Python gets to run
        sys.exit("Inferwatch needs Python 3.11 or newer. Try: python3.11 run.py")
    if os.name != "posix":
        sys.exit("Inferwatch runs on Linux and macOS. On Windows, use WSL.")
    arguments = sys.argv[1:] or ["serve"]
    testing = arguments[0] == "test"
    install(dev=testing)
    if testing:
        os.chdir(ROOT)
        os.execv(PYTHON, [str(PYTHON), "-m", "pytest", *arguments[1:]])
    program = VENV / "bin" / "inferwatch"
    os.execv(program, [str(program), *arguments])


if __name__ == "__main__":
    main()
