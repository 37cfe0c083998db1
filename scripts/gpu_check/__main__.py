import argparse
import os
import platform
import signal
import sys
import tempfile
import time
import tomllib
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bench.measure.machine import cpu_name, gpu_names
from bench.measure.packages import installed
from bench.runner.gpus import Gpu, find_gpus, visible
from bench.runner.locks import Reservation, Waiting, reserve
from bench.runner.spec import Resources
from bench.spec.registry import GROUP

from .check import Setup
from .plan import PLAN, chosen
from .report import FAILED, INCOMPLETE, Report
from .runner import Runner

ROOT = Path(__file__).resolve().parents[2]
DEADLINE_SECONDS = 560.0  # with the time to stop what is running, under 10 minutes
CORES_PER_CHECK, GB_PER_CHECK = 2, 5


def main() -> int:
    start, arguments = time.monotonic(), _arguments()
    with ExitStack() as resources:
        resources.callback((reservation := _reserve(arguments.device)).release)
        scratch = Path(resources.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        gpus, out = list(reservation.gpus), arguments.out.absolute()
        out.mkdir(parents=True, exist_ok=True)
        (shared := scratch / "shared").mkdir()
        report = Report(out, _heading(gpus), checks := chosen(arguments.names))
        setup, jobs = Setup(gpus, out, shared, scratch), arguments.jobs or _jobs(gpus)
        runner = Runner(setup, report, _variables(gpus, shared), jobs, start + arguments.deadline)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: runner.interrupted.set())
        runner.run(checks)
        print(f"\n{report.summary()}\nThe figures, logs and profiles are in {out}", flush=True)
    return report.exit_status()


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m scripts.gpu_check",
        description="Check every CUDA path on this machine's GPU, and profile a decoding step. The exit status is 0 "
        f"if all checks passed, {FAILED} if one failed, and {INCOMPLETE} if none failed but some were skipped.",
        epilog=f"The checks, in their order: {', '.join(check.name for check in PLAN)}.",
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="a check, or a word of some names, such as tuned")
    parser.add_argument("--out", type=Path, default=Path("gpu-check"), metavar="DIR", help="default: gpu-check")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda", help="cpu rehearses with tiny models")
    parser.add_argument(
        "--deadline", type=float, default=DEADLINE_SECONDS, metavar="SECONDS", help="default: %(default)g"
    )
    parser.add_argument("--jobs", type=int, default=0, help="untimed checks at once (default: by cores and memory)")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if not chosen([name])]:
        parser.error(f"no check is named {unknown[0]}. --help lists them.")
    if arguments.jobs < 0 or not arguments.deadline > 0:
        parser.error("--jobs and --deadline must be positive.")
    return arguments


def _reserve(device: str) -> Reservation:
    """Holds the slots for all checks, which keeps the machine's other runs out. One check can use a second GPU."""
    found = find_gpus(None if device == "cuda" else ())
    if device == "cuda" and not found.gpus:
        sys.exit(" ".join(found.problems) or "NVML sees no NVIDIA GPU here. To rehearse, add --device cpu.")
    for count in (2, 1):
        if isinstance(held := reserve([Resources(gpus=min(count, len(found.gpus)))], found.gpus), Reservation):
            return held
    assert isinstance(held, Waiting)
    sys.exit(f"{held.reason}. Run this again when it is free.")


def _jobs(gpus: Sequence[Gpu]) -> int:
    limits = [(os.cpu_count() or 1) / CORES_PER_CHECK, *(gpu.memory_gb / GB_PER_CHECK for gpu in gpus if gpu.memory_gb)]
    return max(1, int(min(limits)))


def _heading(gpus: Sequence[Gpu]) -> str:
    packages = installed()
    versions = ", ".join(f"{name} {packages.get(name, 'absent')}" for name in ("torch", "transformers"))
    if gpus:
        hardware = f"{gpu_names([gpu.name for gpu in gpus])}, driver {gpus[0].driver}"
    else:
        hardware = "A rehearsal with tiny models, which checks nothing on CUDA"
    return f"{hardware}\n{cpu_name()}, {os.cpu_count()} cores; Python {platform.python_version()}, {versions}"


def _variables(gpus: Sequence[Gpu], site: Path) -> dict[str, str]:
    """A checkout that is not installed has no entry points, so the suites are declared in `site`, as plug-ins are."""
    suites = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"][GROUP]
    (record := site / "inferwatch_suites-0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: inferwatch-suites\nVersion: 0\n")
    (record / "entry_points.txt").write_text("\n".join([f"[{GROUP}]", *map(" = ".join, suites.items())]))
    path = os.pathsep.join(filter(None, (str(ROOT), str(site), os.environ.get("PYTHONPATH"))))
    return {"PYTHONPATH": path, "CUDA_VISIBLE_DEVICES": visible(gpus), "HF_HUB_OFFLINE": "1"}


if __name__ == "__main__":
    sys.exit(main())
