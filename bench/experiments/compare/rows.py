"""Makes the results of two runs comparable: under the same keys, and in the same units."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import replace

from bench.experiments.strategy import Measured
from bench.history.levels import AT_LEVEL, is_at_level, standing_for
from bench.history.pins import has_pin
from bench.importers.results import units
from bench.spec.display import SHARE, point_label
from bench.spec.errors import InputError
from bench.spec.imported import PLAIN_SUITE
from bench.spec.registry import find_metric, load_suite
from bench.spec.settings import as_text
from bench.spec.suite import Metric
from storage.records import Check, Params, Result, Run

Key = tuple[str, str]  # a metric, and a point of its parameters in words
Pair = tuple[dict[Key, Result], dict[Key, Result]]  # the baseline's results, and the candidate's

_FAILURES = r"(.*[_ ])?(err(ors?)?|fail(ures?|ed)?|timeouts?)"
_RATE = r"[_ ](rate|ratio|share|fraction)"
_TAIL = r"(.*[\W_])?p9\d+([\W_].*)?"


def metrics_of(sides: Sequence[Measured]) -> dict[str, Metric]:
    """The metrics that the runs' suite declares, and those that they have. The first run's declaration wins."""
    found: dict[str, Metric] = {}
    for each in sides:
        run = each.run
        for name in [*_declared(run), *(result.metric for result in each.results)]:
            if name not in found:
                found[name] = (
                    _with_guard(find_metric(run, name)) if run.suite == PLAIN_SUITE else find_metric(run, name)
                )
    distances = {name for name, metric in found.items() if metric.against == "reference"}
    scored = (each for each in sides if any(r.metric in distances and r.value is not None for r in each.results))
    if len({_reference_of(each.run) for each in scored}) < 2:
        return found
    return {k: replace(m, against="other references") if m.against == "reference" else m for k, m in found.items()}


def _reference_of(run: Run) -> object:
    """A reference that the run loaded is known by its weights, and a server by its name, its model and its build."""
    names = (run.settings.get(name) for name in ("reference", "reference_model"))
    facts = (run.facts.get(name) for name in ("reference_model_bytes", "reference_server_build"))
    return run.facts.get("reference_weights") or (*names, *facts)


def _declared(run: Run) -> list[str]:
    """Another tool's run is held to the guards of our own runs against servers, so that their absence is told."""
    with contextlib.suppress(InputError):  # a plain CSV has no suite, and a plug-in's may have been removed
        if run.origin != "import":
            return [metric.name for metric in load_suite(run.suite, run.settings).metrics]
        if served := load_suite(run.suite).served:
            return [metric.name for metric in served.metrics if metric.guard or metric.name in run.units]
    return []


def _with_guard(metric: Metric) -> Metric:
    """A plain CSV declares no guards, so its error rates and tails are known by their names."""
    name, is_share = metric.name.lower(), units.factor(metric.unit, SHARE) is not None
    if metric.better != "lower":
        return metric
    if re.fullmatch(f"{_FAILURES}([_ ].*)?" if is_share else _FAILURES + _RATE, name) and (is_share or not metric.unit):
        return replace(metric, guard="errors", unit=SHARE if is_share else "")
    return replace(metric, guard="tail") if re.fullmatch(_TAIL, name) else metric


def conversion(run: Run, metric: Metric) -> float:
    """What turns the run's values of the metric into its unit. It refuses what cannot be compared."""
    own = find_metric(run, metric.name)
    if own.better and own.better != metric.better:
        raise InputError(
            f"{metric.name} is better {metric.better} in one run, and {own.better} in the other. Choose other metrics."
        )
    unit, target = (each.unit or units.unit_in_name(each.name) for each in (own, metric))
    if (factor := units.factor(unit, target)) is None:
        raise InputError(
            f"{metric.name} has the unit {target!r} in one run, and {unit!r} in the other. Neither converts into the "
            "other, so choose other metrics."
        )
    return factor


def paired(both: Sequence[Measured], first_baseline: Measured) -> Pair:
    """The results of a baseline and a candidate, without the parts into which their suite breaks them down."""
    ignored = varied(both[0].run, both[1].run)
    baseline, candidate = (keyed(each.run, _against_baseline(each, first_baseline), ignored) for each in both)
    return baseline, candidate


def keyed(run: Run, results: Sequence[Result], ignored: set[str]) -> dict[Key, Result]:
    """One side of a pair. `ignored` are the parameters that are being compared."""
    return {
        key_of(result.metric, result.params, ignored): _with_capacity(run, result)
        for result in results
        if find_metric(run, result.metric, result.params) == find_metric(run, result.metric)
    }


def is_unmet(check: Check) -> bool:
    """Also if it passes only because someone has accepted its failure."""
    return not check.passed or check.message.startswith(AT_LEVEL)


def failed_checks(baseline: Measured, candidate: Measured) -> list[str]:
    """The candidate's. A check that the baseline does not meet either is left to the metric that stands for it."""

    def is_shared(check: Check) -> bool:
        unmet = (each for each in baseline.checks if is_unmet(each))
        theirs = next((each for each in unmet if (each.name, each.params) == (check.name, check.params)), None)
        old, new = (standing_for(each.run, check, each.results) for each in (baseline, candidate))
        return bool(theirs and old and new and is_at_level(find_metric(candidate.run, new.metric), old, new))

    return [check.message for check in candidate.checks if not check.passed and not is_shared(check)]


def _with_capacity(run: Run, result: Result) -> Result:
    """A server that held none of the loads has a capacity of 0, which is worse than any other."""
    held_none = result.value is None and result.n and find_metric(run, result.metric).guard == "capacity"
    return replace(result, value=0.0) if held_none else result


def varied(baseline: Run, candidate: Run) -> set[str]:
    """Parameters that have one value on each side, and differ: they are what is being compared."""

    def single(run: Run, name: str) -> str | None:
        value = run.settings.get(name)
        return None if isinstance(value, list) and len(value) != 1 else as_text(value)

    pairs = {name: (single(baseline, name), single(candidate, name)) for name in baseline.settings}
    return {name for name, (old, new) in pairs.items() if old and new and old != new}


def _against_baseline(measured: Measured, baseline: Measured) -> list[Result]:
    """The run's results, with its outputs held to the baseline's in place of the pinned run's."""
    run = measured.run
    own = [result for result in measured.results if not find_metric(run, result.metric).pinned]
    against = load_suite(run.suite, run.settings).against_baseline if has_pin(run) else None
    found = against(measured.details, baseline.details) if against else ()
    return own + [each for each in found if isinstance(each, Result)]


def key_of(metric: str, params: Params, ignored: set[str]) -> Key:
    return metric, point_label({name: value for name, value in params.items() if name not in ignored})
