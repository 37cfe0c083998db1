"""Turns two stored runs into the variants of a comparison that measures them again, in turns."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from bench.config.benchmarks import checked_settings
from bench.config.load import Config
from bench.experiments.context import Context
from bench.scheduling.request import RunRequest
from bench.spec.errors import InputError, existing
from bench.spec.registry import load_suite, suite_names
from bench.spec.settings import as_json, as_text
from dashboard.formatting.words import changed_settings
from storage.database import Database
from storage.queries import runs
from storage.records import Run


@dataclass(frozen=True)
class Variants:
    target: str
    common: list[str]  # these three are lists of KEY=VALUE
    baseline: list[str]
    candidate: list[str]
    cautions: list[str]  # about what differs between the runs, and would not between the variants


def of_runs(db: Database, config: Config, baseline_id: str, candidate_id: str) -> Variants:
    """Raises InputError if the runs cannot be measured again."""
    pair = [existing(runs.find(db, run_id), "run", run_id) for run_id in (baseline_id, candidate_id)]
    if any(run.origin == "import" or run.suite not in suite_names() for run in pair):
        raise InputError("a run of another tool, or of a suite that is not installed, cannot be measured again.")
    if pair[0].suite != pair[1].suite:
        raise InputError("the two runs are of different suites, so they have no common work to measure.")
    sides, context = [changed_settings(run.suite, run.settings) for run in pair], Context.of_service(db, lambda: config)
    target, stated = _target(db, config, pair[1], sides)
    is_built = [bool(run.commit) and context.takes_revisions(RunRequest.repeating(run)) for run in pair]
    one, other = (
        [f"{name}={as_text(value)}" for name, value in side.items() if stated.get(name) != value]
        + ([f"commit={run.commit}"] if builds else [])
        for run, side, builds in zip(pair, sides, is_built, strict=True)
    )
    baseline, candidate = [word for word in one if word not in other], [word for word in other if word not in one]
    cautions = []
    if pair[0].commit != pair[1].commit and not all(is_built):
        cautions.append(
            "The runs are of different commits. Without an environment that has a checkout and a build command, "
            "a variant measures the software as it is now."
        )
    if pair[0].hardware != pair[1].hardware and not any(run.settings.get("server") for run in pair):
        cautions.append("The runs were on different hardware, but both variants will run on one worker.")
    if not baseline and not candidate:
        cautions.append("The runs have the same settings. Say what the candidate is to do differently.")
    return Variants(target, [word for word in one if word in other], baseline, candidate, cautions)


def _target(db: Database, config: Config, run: Run, sides: list[dict[str, object]]) -> tuple[str, dict[str, Any]]:
    """The run's benchmark and its settings, if each side has a value for all of those. Otherwise its suite."""
    benchmark = config.benchmarks.get(run.benchmark)
    if benchmark and benchmark.suite == run.suite:
        with suppress(InputError):
            checked = checked_settings(load_suite(run.suite), benchmark.settings, config.servers, config.environments)
            stated = changed_settings(run.suite, db.masker.settings(as_json(checked)))
            if all(stated.keys() <= side.keys() for side in sides):
                stated.pop("api_key_env", None)  # a variant with an address of its own does not inherit it
                return benchmark.name, stated
    return run.suite, {}
