"""Resolves what a choice's benchmarks and options name, and plans the experiment."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import combinations
from pathlib import Path
from typing import Any

from bench.config.load import Config
from bench.experiments.choose.contest import COST, gate_for, is_timed
from bench.experiments.choose.request import ChooseRequest
from bench.experiments.choose.rounds import Plan
from bench.experiments.compare.gate import Gate
from bench.experiments.compare.variants import can_share_start, preparing, request_for, settings_in, shown
from bench.experiments.context import Context
from bench.experiments.declarations import fingerprint
from bench.runner.spec import RunSpec
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import expand, new_run, resolve
from bench.spec.errors import InputError, at, unknown
from bench.spec.needs import EACH
from bench.spec.quantities import parse_duration
from bench.spec.registry import load_suite
from bench.spec.servers import variant_names
from bench.spec.settings import as_json, as_text, declared
from bench.spec.suite import Suite
from storage.records import MAX_LABEL, Experiment, Origin, new_id, now

MAX_OPTIONS = 32
MAX_BENCHMARKS = 8
MAX_ROUNDS = 200


def plan_choice(request: ChooseRequest, context: Context, origin: Origin) -> Experiment:
    config, masker, targets = context.config(), context.masker, request.benchmarks
    gate = Gate.parse(request.margin, request.metrics, "--")
    if not 1 <= len(targets) <= MAX_BENCHMARKS or len(set(targets)) < len(targets):
        raise InputError(f"name from 1 to {MAX_BENCHMARKS} benchmarks or suites, each once.")
    if not 2 <= request.max_rounds <= MAX_ROUNDS:
        raise InputError(f"--max-rounds must be from 2 to {MAX_ROUNDS}; got {request.max_rounds}.")
    seconds = None if request.max_time is None else parse_duration("--max-time", request.max_time).total_seconds()
    options = _options(request, config)
    names = [" ".join(shown(word, masker) for word in words) for words in options]
    experiment_id, specs = new_id(now()), list[list[RunSpec]]()
    for name, words in zip(names, options, strict=True):
        with at(f"--option {name}"):
            labels = {"choice": f"choice-{experiment_id[-6:]}", "option": name[:MAX_LABEL]}
            specs.append(
                [
                    resolve(replace(each, labels=labels), config, origin)
                    for each in _runs(request, words, config, origin)
                ]
            )
    _require_different(names, specs)
    flat = [spec for own in specs for spec in own]
    suites = [_suite(spec) for spec in flat]
    with at("--metric"):
        gate.check([*(metric for suite in suites for metric in suite.metrics), *([COST] if config.prices else [])])
    timed = [_is_timed(target, suites[place :: len(targets)], gate) for place, target in enumerate(targets)]
    resources = [spec.resources for spec in flat]
    plan = Plan(
        options=names,
        benchmarks=[masker.name(target) for target in targets],
        timed=timed,
        margin=gate.margin,
        metrics=gate.chosen,
        max_rounds=request.max_rounds,
        max_seconds=seconds,
        launches=[next((i for i, other in enumerate(flat) if can_share_start(other, spec)), None) for spec in flat],
        needs_fresh_start=[is_timed(suite.metrics, gate) and not suite.has_fresh_prompts for suite in suites],
        prepares_at_each_switch="at each switch" in {preparing(*two) for two in combinations(resources, 2)},
        prices=config.prices,
        currency=config.currency,
    )
    variants = [asdict(RunRequest.repeating(new_run(spec))) for spec in flat]
    experiment = Experiment(
        experiment_id, request.kind, ", ".join(plan.benchmarks), origin, now(), asdict(plan), variants
    )
    return replace(experiment, config_fingerprint=fingerprint(resources, masker))


def _options(request: ChooseRequest, config: Config) -> list[list[str]]:
    """The words of each. Without any, they are the cells of a benchmark that is a matrix."""
    given = [_words(each) if isinstance(each, str) else each for each in request.options]
    cells = next(filter(None, map(config.cells, request.benchmarks)), [])
    given = given or [[f"{axis}={as_text(cell.settings[axis])}" for axis in cell.axes] for cell in cells]
    if not all(given):
        raise InputError("an --option is empty. Name a server, an environment, an address or KEY=VALUE.")
    options = [each for words in given for each in _with_variants(words, config)]
    if len(options) < 2:
        raise InputError("give two options or more, as in --option small --option large, or name a server's matrix.")
    if len(options) > MAX_OPTIONS:
        raise InputError(f"there are {len(options)} options, and a choice takes {MAX_OPTIONS}. Choose in steps.")
    return options


def _words(option: str) -> list[str]:
    """Names come first. A setting's value may hold spaces, and ends where the next KEY= begins."""
    first, *settings = re.split(r"(?:^|\s+)(?=\w+=)", option.strip())
    return [*first.split(), *settings]


def _with_variants(words: list[str], config: Config) -> Iterator[list[str]]:
    """The name of a server's matrix stands for each of its variants in turn."""
    for place, word in enumerate(words):
        name = word.removeprefix("server=")
        if variants := variant_names(name, config.servers):
            yield from ([*words[:place], word.removesuffix(name) + each, *words[place + 1 :]] for each in variants)
            return
    yield words


def _runs(request: ChooseRequest, words: Sequence[str], config: Config, origin: Origin) -> Iterator[RunRequest]:
    """The option's request for each benchmark."""
    own, folder = settings_in(words, config), Path(request.folder) if request.folder and origin == "cli" else None
    if "benchmark" in own and request.benchmarks[1:]:
        raise InputError("a benchmark can be an option only in place of a single one. Name a server or a setting.")
    for target, common in _settings_by_target(request, own, config).items():
        with at(target):
            variant = request_for(target, common, own, config, folder)
        needs = {key: value for key, value in (variant.needs | request.needs).items() if value != EACH}
        yield replace(variant, worker=request.worker, needs=needs)


def _settings_by_target(request: ChooseRequest, own: dict[str, Any], config: Config) -> dict[str, dict[str, Any]]:
    """KEY goes to each benchmark that has such a setting. BENCHMARK.KEY goes to that one, and wins."""
    plain = {key: value for key, value in request.settings.items() if "." not in key}
    found, known = {}, dict[str, object]()
    for target in request.benchmarks:
        aimed = {key.rpartition(".")[2]: v for key, v in request.settings.items() if key.rpartition(".")[0] == target}
        name = own.get("benchmark", target)
        base = expand(next((cell.name for cell in config.cells(name)), name), config)
        settings = [*declared(load_suite(str(base.suite), base.settings | plain | aimed | own).settings), "commit"]
        found[target] = {key: value for key, value in plain.items() if key in settings} | aimed
        known |= dict.fromkeys(settings)
    for key in request.settings:
        if "." in key and (target := key.rpartition(".")[0]) not in found:
            raise InputError(f"--set {key}: {unknown('benchmark', target, found)}")
        if "." not in key and key not in known:
            raise InputError(f"--set {key}: {unknown('setting', key, known)}")
    return found


def _require_different(names: Sequence[str], specs: Sequence[Sequence[RunSpec]]) -> None:
    for (one, first), (other, second) in combinations(zip(names, specs, strict=True), 2):
        if one == other or all(
            (x.settings, x.commit) == (y.settings, y.commit) for x, y in zip(first, second, strict=True)
        ):
            raise InputError(f"the options {one} and {other} are the same. Give each once.")


def _suite(spec: RunSpec) -> Suite[Any]:
    return load_suite(spec.suite, as_json(spec.settings))


def _is_timed(target: str, suites: Sequence[Suite[Any]], gate: Gate) -> bool:
    """Whether the benchmark runs in every round. `suites` has the form that each option uses."""
    if len(names := {suite.name for suite in suites}) > 1:
        raise InputError(f"the options are of the suites {' and '.join(sorted(names))}. Use one suite.")
    metrics = [metric for suite in suites for metric in suite.metrics if not metric.pinned]
    if "required" not in gate_for(metrics, gate).roles(metrics).values():
        raise InputError(f"{target} has no headline metric to choose by. Name one with --metric, or leave it out.")
    return is_timed(metrics, gate)
