"""Resolves what a comparison's variants name, and plans the experiment."""

from dataclasses import asdict, replace
from pathlib import Path

from bench.experiments.compare.gate import Gate
from bench.experiments.compare.paired import ARMS, Plan
from bench.experiments.compare.request import CompareRequest
from bench.experiments.compare.variants import can_share_start, preparing, request_for, settings_in, shown
from bench.experiments.context import Context
from bench.experiments.declarations import fingerprint
from bench.scheduling.request import RunRequest
from bench.scheduling.submit import new_run, resolve
from bench.spec.errors import InputError, at
from bench.spec.needs import EACH
from bench.spec.quantities import parse_duration
from bench.spec.registry import load_suite
from bench.spec.settings import as_json
from storage.records import Experiment, Origin, new_id, now

MAX_PAIRS = 10_000


def plan_comparison(request: CompareRequest, context: Context, origin: Origin) -> Experiment:
    config, masker = context.config(), context.masker
    gate = Gate.parse(request.margin, request.metrics, "--")
    if not request.baseline and not request.candidate:
        raise InputError("say what to compare, as in --baseline stable --candidate nightly, or --candidate KEY=VALUE.")
    if not 2 <= request.max_pairs <= MAX_PAIRS:
        raise InputError(f"--max-pairs must be from 2 to {MAX_PAIRS:,}; got {request.max_pairs}.")
    seconds = None if request.max_time is None else parse_duration("--max-time", request.max_time).total_seconds()
    experiment_id, folder = new_id(now()), Path(request.folder) if request.folder and origin == "cli" else None
    specs, names = [], []
    for arm, words in zip(ARMS, (request.baseline, request.candidate), strict=True):
        with at(f"--{arm}"):
            variant = request_for(request.target, request.settings, settings_in(words, config), config, folder)
            needs = {key: value for key, value in (variant.needs | request.needs).items() if value != EACH}
            labels = {"comparison": f"comparison-{experiment_id[-6:]}", "arm": arm}
            specs.append(resolve(replace(variant, labels=labels, worker=request.worker, needs=needs), config, origin))
        names.append(" ".join(shown(word, masker) for word in words) or f"{request.target} as it is")
    if specs[0].suite != specs[1].suite:
        raise InputError(f"the variants are of the suites {specs[0].suite} and {specs[1].suite}. Use one suite.")
    suites = [load_suite(spec.suite, as_json(spec.settings)) for spec in specs]
    with at("--metric"):
        gate.check(metric for suite in suites for metric in suite.metrics)
    resources = [spec.resources for spec in specs]
    plan = Plan(
        names[0], names[1], gate.margin, request.max_pairs, seconds, request.gate, preparing(*resources), gate.chosen
    )
    plan = replace(plan, shares_start=can_share_start(*specs) and all(each.has_fresh_prompts for each in suites))
    variants = [asdict(RunRequest.repeating(new_run(spec))) for spec in specs]
    experiment = Experiment(
        experiment_id, request.kind, masker.name(request.target), origin, now(), asdict(plan), variants
    )
    return replace(experiment, config_fingerprint=fingerprint(resources, masker))
