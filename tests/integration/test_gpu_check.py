"""The GPU check's plan, its runner and its counts. `python -m scripts.gpu_check --device cpu` rehearses the checks."""

import inspect
import json
import os
import pkgutil
import time
from dataclasses import replace

from bench.runner.gpus import Gpu
from bench.spec.registry import load_suite, suite_names
from scripts.gpu_check.check import Check, Setup
from scripts.gpu_check.plan import PLAN, chosen
from scripts.gpu_check.report import FAILED, INCOMPLETE, Report
from scripts.gpu_check.runner import Runner
from scripts.gpu_check.suites import spec_of
from scripts.gpu_check.trace import STEPS_SPAN, PerStep, per_step
from tests.support.helpers import eventually, is_alive

CHECKS = """
import os, subprocess, threading
from scripts.gpu_check.check import Skipped, require

def act(setup, how):
    yield "a figure"
    require(how != "fails", "a wrong figure")
    if how == "skips":
        raise Skipped("no second GPU")
    if how == "crashes":
        os.abort()
    if how == "exits":
        os._exit(0)
    if how == "leaves":
        (setup.out / "pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
    if how == "hangs":
        threading.Event().wait()
"""


def acting(how, **more):
    return Check(how, "made_up_checks:act", {"how": how}, **{"needs": ()} | more)


def run(folder, checks, seconds=600):
    (folder / "made_up_checks.py").write_text(CHECKS)
    report, variables = Report(folder, "", checks), {"PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"}
    Runner(Setup([], folder, folder, folder), report, variables, 2, time.monotonic() + seconds).run(checks)
    return report


def test_every_check_can_be_called_and_comes_after_those_that_it_needs():
    names = [check.name for check in PLAN]
    assert len(set(names)) == len(names)
    for place, check in enumerate(PLAN):
        inspect.signature(pkgutil.resolve_name(check.function)).bind("a setup", **check.arguments)
        assert set(check.needs) <= set(names[:place])


def test_every_suite_is_planned_stock_and_tuned_with_valid_settings(tmp_path):
    setup, planned = Setup([Gpu(0, "GPU-0", "1.0", "H100")], tmp_path, tmp_path, tmp_path), set()
    for arguments in (check.arguments for check in PLAN if "settings" in check.arguments):
        spec = spec_of(setup, suite := arguments.get("suite", "throughput"), arguments["settings"])
        assert spec.resources.requires_gpus
        assert all(map(load_suite(suite).metric, arguments.get("exact", ())))
        planned.add((suite, spec.settings.tuned))
    assert planned == {(suite, tuned) for suite in suite_names() if suite != "stub" for tuned in (False, True)}


def test_a_name_brings_the_checks_that_it_needs():
    assert [check.name for check in chosen(["retrieval-tuned"])] == ["models", "retriever", "retrieval-tuned"]
    assert [check.name for check in chosen(["profile"])] == ["models", "profile-tuned", "profile-stock"]


def test_no_way_of_ending_hides_the_next_check_or_passes_for_a_pass(tmp_path):
    needy = replace(acting("passes"), name="needy", needs=("fails",))
    checks = [acting("hangs", is_alone=True, limit_s=0.2), *map(acting, ("fails", "crashes", "exits", "skips"))]
    report = run(tmp_path, [*checks, needy, acting("leaves", is_alone=True)])
    written = {row["check"]: row for row in map(json.loads, (tmp_path / "results.jsonl").read_text().splitlines())}
    for name, status, reason in (
        ("hangs", "failed", "stopped after its 0.2 s"),
        ("fails", "failed", "a wrong figure"),
        ("crashes", "failed", "died of a signal"),
        ("exits", "failed", "before the check had ended"),
        ("skips", "skipped", "no second GPU"),
        ("needy", "skipped", "it needs fails"),
        ("leaves", "passed", ""),
    ):
        assert (written[name]["status"], reason in written[name]["reason"]) == (status, True), name
    assert written["crashes"]["figures"] == ["a figure"]
    assert "1 passed, 4 failed, 2 skipped" in (tmp_path / "summary.txt").read_text()
    assert report.exit_status() == FAILED
    eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_the_deadline_skips_what_it_cuts(tmp_path):
    report = run(tmp_path, [acting("hangs", is_alone=True), acting("passes")], seconds=0.2)
    assert [(each.status, "deadline" in each.reason) for each in report.verdicts.values()] == [("skipped", True)] * 2
    assert report.exit_status() == INCOMPLETE


def test_a_step_is_counted_without_the_profilers_own_synchronisation():
    calls = ("cudaLaunchKernel", "cudaLaunchKernelExC", "cudaGraphLaunch", "cudaMemcpyAsync", "cudaStreamSynchronize")
    events = [
        {"ph": "M", "name": "process_name"},
        *(
            {"cat": kind, "name": STEPS_SPAN, "ts": 10, "dur": 90}
            for kind in ("user_annotation", "gpu_user_annotation")
        ),
        *({"cat": "cuda_runtime", "name": name, "ts": 20} for name in calls),
        {"cat": "cuda_driver", "name": "cuLaunchKernelEx", "ts": 30},
        {"cat": "cuda_runtime", "name": "cudaDeviceSynchronize", "ts": 101},
        *({"cat": kind, "dur": 1000} for kind in ("kernel", "kernel", "gpu_memcpy", "cpu_op")),
    ]
    assert per_step(events, 2) == PerStep(0.5, 1.5, 0.5, 0.5, 0.5, 1, 1.5)
