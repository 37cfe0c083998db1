"""What else was different across a change."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from bench.spec.settings import as_text
from storage.records import Alert, Run

# These differ a little in every run, so it takes this much in the median of several.
LOADS = {"other_cpu_cores": 0.1, "others_tokens": 1}
MAX_IN_WORDS = 12
NOTHING_DIFFERS = "No recorded fact differs across it: not a version, commit, variable, weight, worker or load."


def circumstances(run: Run) -> dict[str, Any]:
    """All that may differ between two runs of a series, by name, apart from the load."""
    facts = {name: value for name, value in run.facts.items() if name != "packages" and name not in LOADS}
    packages = {name: version for name, version in run.facts.get("packages", {}).items() if name not in facts}
    settings = {f"setting {name}": value for name, value in run.settings.items()}
    labels = {f"label {name}": value for name, value in run.labels.items()}
    return {"commit": None, **facts, "worker": run.worker, **settings, **labels, **packages}


def differences(before: Run, after: Run) -> dict[str, list[Any]]:
    old, new = circumstances(before), circumstances(after)
    names = list(old | new)
    if not ("packages" in before.facts and "packages" in after.facts):  # unrecorded is not uninstalled
        unrecorded = {*before.facts.get("packages", ()), *after.facts.get("packages", ())} - {*before.facts}
        names = [name for name in names if name not in unrecorded]
    return {
        name: [old.get(name), new.get(name)]
        for name in names
        if old.get(name) != new.get(name) and (old.get(name) not in (None, "") or new.get(name) not in (None, ""))
    }


def load_differences(before: Sequence[Run], after: Sequence[Run]) -> dict[str, list[Any]]:
    found = {}
    for name, least in LOADS.items():
        sides = [[run.facts[name] for run in side if run.facts.get(name) is not None] for side in (before, after)]
        if all(sides) and abs(median(sides[1]) - median(sides[0])) >= least:
            found[name] = [round(median(side), 2) for side in sides]
    return found


def fact_text(value: object) -> str:
    if type(value) is int and value >= 1_000_000:
        return f"{value:,}"
    return "none" if value is None or value == "" else as_text(value)


def in_words(found: dict[str, list[Any]] | None) -> list[str]:
    """A line for each difference, or one that says that there is none."""
    if found is None:
        return []
    if not found:
        return [NOTHING_DIFFERS]
    lines = [f"{name}: {fact_text(before)} → {fact_text(after)}" for name, (before, after) in found.items()]
    return lines if len(lines) <= MAX_IN_WORDS else [*lines[:MAX_IN_WORDS], f"and {len(lines) - MAX_IN_WORDS} more"]


def of_group(alerts: Sequence[Alert]) -> dict[str, list[Any]] | None:
    """That of the alert whose place is surest, which is the one with the fewest."""
    known = [alert.differences for alert in alerts if alert.differences is not None]
    return min((each for each in known if each), key=len, default={} if known else None)
