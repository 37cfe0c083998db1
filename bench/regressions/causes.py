"""What else was different across a change."""

from collections.abc import Sequence
from statistics import median
from typing import Any

from bench.regressions import command_diff
from bench.spec.events import BUILD_SECONDS, CORRECTIONS
from bench.spec.settings import as_text
from storage.records import Alert, Commit, Run

# These differ a little in every run, so it takes this much in the median of several.
LOADS = {"other_cpu_cores": 0.1, "others_tokens": 1}
MAX_IN_WORDS = 12
NOTHING_DIFFERS = "No recorded fact differs across it: not a version, commit, variable, weight, worker or load."


def circumstances(run: Run) -> dict[str, Any]:
    """All that may differ between two runs, by name, apart from the load."""
    facts = {name: value for name, value in run.facts.items() if name not in ("packages", BUILD_SECONDS, *LOADS)}
    packages = {name: version for name, version in run.facts.get("packages", {}).items() if name not in facts}
    settings = {f"setting {name}": value for name, value in run.settings.items()}
    labels = {f"label {name}": value for name, value in run.labels.items()}
    where = {"hardware": run.hardware, "branch": run.branch}
    return {"commit": None, **where, **facts, "worker": run.worker, **settings, **labels, **packages}


def differences(before: Run, after: Run) -> dict[str, list[Any]]:
    old, new = circumstances(before), circumstances(after)
    names = list(old | new)
    if not ("packages" in before.facts and "packages" in after.facts):  # unrecorded is not uninstalled
        unrecorded = {*before.facts.get("packages", ()), *after.facts.get("packages", ())} - {*before.facts}
        names = [name for name in names if name not in unrecorded]
    names = [name for name in names if not _is_newly_recorded(name, before, after)]
    return {name: [old.get(name), new.get(name)] for name in names if _differ(old.get(name), new.get(name))}


def _is_newly_recorded(name: str, before: Run, after: Run) -> bool:
    """Whether one of the runs lacks it only because an earlier release made that run."""
    if name == CORRECTIONS:  # a correction that changes the values starts a new workload
        return before.workload_id == after.workload_id
    if name == "server_kind":
        return name not in before.facts or name not in after.facts
    setting = name.removeprefix("setting ")
    is_own_work = before.workload_id == after.workload_id and before.origin != "import"
    return is_own_work and setting != name and (setting in before.settings) != (setting in after.settings)


def _differ(before: Any, after: Any) -> bool:
    """Not if only masking tells them apart: one was stored before there were hashes, or under another key."""
    if before in (None, "") or after in (None, ""):
        return before not in (None, "") or after not in (None, "")
    if before == after:
        return False
    return not (isinstance(before, str) and isinstance(after, str) and command_diff.may_be_same(before, after))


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


def changed_arguments(before: object, after: object) -> list[tuple[str, str]]:
    """Empty unless the two are commands."""
    if isinstance(before, str) and isinstance(after, str) and command_diff.has_flags(f"{before} {after}"):
        return command_diff.changed(before, after)
    return []


def from_to(before: object, after: object) -> str:
    changed = (command_diff.in_words(was, now) for was, now in changed_arguments(before, after))
    return ", ".join(changed) or f"{fact_text(before)} → {fact_text(after)}"


def in_words(found: dict[str, list[Any]] | None) -> list[str]:
    """A line for each difference, or one that says that there is none."""
    if found is None:
        return []
    if not found:
        return [NOTHING_DIFFERS]
    lines = [f"{name}: {from_to(before, after)}" for name, (before, after) in found.items()]
    return lines if len(lines) <= MAX_IN_WORDS else [*lines[:MAX_IN_WORDS], f"and {len(lines) - MAX_IN_WORDS} more"]


def commits_of(alerts: Sequence[Alert]) -> tuple[list[Commit], int]:
    """The commits that came with the alert that has the fewest, newest first, and how many there are in all."""
    listed = (each for each in alerts if isinstance(each.commits, list))
    if not (alert := min(listed, key=lambda each: each.commit_count or 0, default=None)):
        return [], 0
    return [Commit.from_json(each) for each in alert.commits or () if isinstance(each, dict)], alert.commit_count or 0


def of_alerts(alerts: Sequence[Alert]) -> dict[str, list[Any]] | None:
    """Returns the changed facts of the alert that has the fewest, ignoring alerts that have none."""
    known = [alert.differences for alert in alerts if alert.differences is not None]
    return min((each for each in known if each), key=len, default={} if known else None)
