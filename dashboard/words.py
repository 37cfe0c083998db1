"""Records in words, for the pages."""

import shlex

from bench.spec.display import interval, number
from bench.spec.errors import InputError
from bench.spec.registry import load_suite
from bench.spec.series import differences
from bench.spec.settings import as_text, declared
from bench.spec.suite import Metric
from storage.records import MAIN_BRANCH, Result, Run


def duration(run: Run) -> str:
    if not run.started_at or not run.finished_at:
        return ""
    minutes, seconds = divmod(round((run.finished_at - run.started_at).total_seconds()), 60)
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def heading(metric: Metric) -> str:
    return f"{metric.label} ({metric.unit})" if metric.unit else metric.label


def estimate(result: Result) -> str:
    bounds = interval(result.ci_low, result.ci_high)
    return f"{number(result.value)}  ({bounds})" if bounds else number(result.value)


def setup(run: Run) -> str:
    """What ran, on what."""
    parts = [run.settings.get(name) for name in ("environment", "server", "url", "model", "engine", "dtype")]
    branch = f"branch {run.branch}" if run.branch != MAIN_BRANCH else None
    parts += (f"{name} {run.settings[name]}" for name in ("draft", "baseline") if run.settings.get(name))
    return " · ".join(str(part) for part in (*parts, run.hardware, branch) if part and part != "auto")


def workload_labels(runs: list[Run]) -> dict[str, str]:
    """A distinct label for each run's workload. One that looks like an earlier one says how it differs."""
    labels: dict[str, str] = {}
    first: dict[str, Run] = {}
    for run in runs:
        label = f"{run.benchmark} · {setup(run)}"
        if changed := differences(first.setdefault(label, run).identity, run.identity):
            label += " · " + ", ".join(f"{name} {run.identity.get(name) or 'unset'}" for name in changed)
        labels[str(run.workload_id)] = label
    return labels


def command(run: Run) -> str:
    """The command line that repeats the run."""
    try:
        defaults = {name: each.default for name, each in declared(load_suite(run.suite, run.settings).settings).items()}
    except InputError:
        defaults = {}
    changed = {name: value for name, value in run.settings.items() if as_text(value) != as_text(defaults.get(name))}
    words = ["inferwatch", "run", run.suite]
    for name, value in changed.items():
        words += ["--set", f"{name}={as_text(value)}"]
    return shlex.join(words + ([f"--branch={run.branch}"] if run.branch != MAIN_BRANCH else []))
