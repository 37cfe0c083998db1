"""Checks that run a suite through the real executor, and judge what it reports."""

import threading
from collections.abc import Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from bench.runner.executor import execute
from bench.runner.outcome import Outcome
from bench.runner.spec import Resources, RunSpec, typed_settings
from bench.spec.display import interval, number, point_label
from bench.spec.events import Caution, Fact, Resolved
from bench.spec.registry import load_suite, suite_source
from bench.spec.servers import Server
from bench.suites.prompts import BUILT_IN
from storage.records import Check, Result

from .check import Setup, Skipped, require

MODELS = ("full", "shallow", "embedder", "retriever")  # a setting names one as {full}
# In a short run, or with random weights.
MAY_BE_UNKNOWN = (
    *("max_flip_margin", "p99_logprob_drift", "acceptance_rate", "token_acceptance", "latency_p95_ms"),
    *("power_w", "joules_per_token"),
)
METERED = ("tpot_ms", "bandwidth_gb_per_s", "bandwidth_use", "peak_memory_mb")
OF_NVML = ("gpu_clock_mhz", "throttled_rate", "power_w", "joules_per_token")
MAX_OVERHEAD_MB = 400  # beyond the weights, at batch 1: the cache, cuBLAS's workspaces and the graphs' pool


def spec_of(setup: Setup, suite: str, given: Mapping[str, Any], *servers: Server) -> RunSpec:
    folders = {name: setup.model(name) for name in MODELS}
    values = {name: each.format(**folders) if isinstance(each, str) else each for name, each in given.items()}
    settings = typed_settings(suite, values if servers else values | {"device": setup.device})
    config: Any = SimpleNamespace(servers={each.name: each for each in servers})  # a Config would need pydantic
    texts = [{"id": each.id, "text": each.text} for each in BUILT_IN]
    inputs = {name: texts for name in ("corpus", "queries") if name in given}
    return RunSpec(suite, suite, suite_source(suite), settings, Resources.of(settings, config), inputs=inputs)


def executed(setup: Setup, spec: RunSpec) -> Outcome:
    log, cancel = setup.folder / "run.log", threading.Event()
    return execute(spec, setup.gpus, log=log, cache_dir=setup.folder, cancel=cancel, on_progress=lambda _: None)


def run_suite(setup: Setup, suite: str, settings: Mapping[str, Any], exact: Mapping[str, float]) -> Iterator[str]:
    """It shares the GPU with other checks, so its timings are left out."""
    if (wanted := settings.get("gpus", 0)) > len(setup.gpus):
        raise Skipped(f"it needs {wanted} free GPUs, and has {len(setup.gpus)}")
    outcome, declaration = executed(setup, spec_of(setup, suite, settings)), load_suite(suite)
    for result in outcome.reported(Result):
        if (metric := declaration.metric(result.metric)) and metric.judge not in ("timing", None):
            yield described(result)
    require_sound(setup, outcome, exact)


def run_metered(setup: Setup, settings: Mapping[str, Any]) -> Iterator[str]:
    """Memory, bandwidth and power, held to what the hardware allows."""
    outcome = executed(setup, spec_of(setup, "throughput", settings))
    results = {each.metric: each for each in outcome.reported(Result) if each.metric in (*METERED, *OF_NVML)}
    yield from (described(each, has_point=False) for each in results.values())
    require_sound(setup, outcome)
    if not setup.gpus:
        raise Skipped("the run was sound, but power and device memory need a GPU")
    weights_mb = sum(file.stat().st_size for file in (setup.shared / "full").glob("*.safetensors")) / 1e6
    require_within(outcome, "peak_memory_mb", 0.99 * weights_mb, weights_mb + MAX_OVERHEAD_MB)
    require_within(outcome, "bandwidth_gb_per_s", 50, 20_000)
    require_within(outcome, "bandwidth_use", 0, 1)
    require_within(outcome, "gpu_clock_mhz", 100, 5000)
    if not settings.get("tuned"):  # a tuned run may be too short for the energy counter
        require_power(outcome)


def require_sound(setup: Setup, outcome: Outcome, exact: Mapping[str, float] | None = None) -> None:
    """That a run in process succeeded on the device, and that its results are known and pass its checks."""
    require_success(outcome)
    devices = {each.settings["device"] for each in outcome.reported(Resolved) if "device" in each.settings}
    require(devices == {setup.device}, f"it ran on {', '.join(devices) or 'no device'}")
    for result in outcome.reported(Result):
        may_be_unknown = result.metric in MAY_BE_UNKNOWN or "category" in result.params
        require(result.value is not None or may_be_unknown, f"{result.metric} is unknown")
    for metric, value in (exact or {}).items():
        require_within(outcome, metric, value, value)


def require_success(outcome: Outcome) -> None:
    for caution in outcome.reported(Caution):
        print(caution.message)
    require(outcome.status == "succeeded", outcome.error or outcome.status)
    require(outcome.reported(Result), "it has no results")
    for check in outcome.reported(Check):
        require(check.passed, check.message)


def require_within(outcome: Outcome, metric: str, low: float, high: float) -> None:
    known = [each for each in outcome.reported(Result) if each.metric == metric and each.value is not None]
    require(known, f"{metric} is unknown")
    for result in known:
        bounds = f"{low:g}" if low == high else f"between {low:g} and {high:g}"
        require(low <= (result.value or 0) <= high, f"{described(result)}, and should be {bounds}")


def require_power(outcome: Outcome) -> None:
    limit_w = fact(outcome, "gpu_power_limit_w")
    require(limit_w, "the GPU's power limit is unknown")
    require_within(outcome, "power_w", 1, 1.2 * limit_w)


def fact(outcome: Outcome, name: str) -> Any:
    return {each.name: each.value for each in outcome.reported(Fact)}.get(name)


def described(result: Result, *, has_point: bool = True) -> str:
    point = f" at {point_label(result.params)}" if result.params and has_point else ""
    bounds = f" ({interval(result.ci_low, result.ci_high)})" if result.ci_low is not None else ""
    return f"{result.metric}{point} is {number(result.value)}{bounds}"
