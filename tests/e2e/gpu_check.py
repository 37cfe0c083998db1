"""Runs the suites, stock and tuned, on the first free NVIDIA GPU: `python -m tests.e2e.gpu_check [SUITE…]`.

It goes through the real slots and executor, but needs no download and no database. The models have SmolLM2's
shapes and random weights, so their speed and rounding are realistic, and their answers are not.
"""

import pkgutil
import sys
import tempfile
import threading
import time
from pathlib import Path

from bench.measure.context import Context
from bench.runner.executor import execute
from bench.runner.gpus import find_gpus
from bench.runner.locks import Waiting, reserve
from bench.runner.spec import Resources, RunSpec
from bench.spec.display import interval, number, point_label
from bench.spec.events import Caution, Fact, Resolved
from bench.spec.settings import parse_settings
from bench.suites.retrieval.index import IndexSettings, build_index
from bench.suites.retrieval.starter import library_documents
from storage.records import Check, Result
from tests.support.models import CPU, write_model

FAMILY = {"vocab_size": 49_152, "head_dim": 64, "max_position_embeddings": 8192, "initializer_range": 0.02}
SHAPES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SMALL = FAMILY | dict(zip(SHAPES, (576, 1536, 30, 9, 3), strict=True))
LARGE = FAMILY | dict(zip(SHAPES, (960, 2560, 32, 15, 5), strict=True))
MAY_BE_UNKNOWN = ("max_flip_margin", "p99_logprob_drift", "acceptance_rate", "token_acceptance", "latency_p95_ms")


def is_wanted(suite):
    return suite in sys.argv[1:] or not sys.argv[1:]


def plan(folder):
    """Each run: its suite, its settings, and the results that must be exact whatever the weights."""
    small, large = write_model(folder / "small", **SMALL), write_model(folder / "large", **LARGE)
    retriever = folder / "retriever"
    building = IndexSettings(model=small, embedder=write_model(folder / "embedder", "bert"), cases=16)
    # On the CPU: this process must not hold the GPU, and the reference lists then come from another device.
    if is_wanted("retrieval"):
        build_index(library_documents()[:200], retriever, building, CPU, Context(lambda _: 0))
    drafting = {"model": large, "p_min": 0, "cases": 4}
    stock = [
        ("throughput", {"model": small, "concurrency": [1, 32], "output_tokens": 32}, {}),
        ("speculative", drafting | {"draft": small}, {}),
        ("speculative", drafting | {"draft": large, "dtype": "float32"}, {"identical_rate": 1, "acceptance_rate": 1}),
        ("speculative", drafting | {"draft": "ngram", "invariant": True, "cases": 2}, {"identical_rate": 1}),
        ("accuracy", {"model": small, "cases": 32, "output_tokens": 16}, {}),
        ("lookahead", {"model": small, "cases": 8, "concurrency": 4, "output_tokens": 16}, {}),
        ("retrieval", {"model": str(retriever), "dtype": "float32"}, {"top1_agreement": 1}),
        (
            "retrieval",
            {"model": str(retriever), "reference_device": "cpu", "logits_fp32": True, "min_agreement": 0},
            {},
        ),
        ("numerics", {"model": small}, {}),
        ("numerics", {"model": small, "dtype": "float32"}, {"flip_rate": 0}),
        ("numerics", {"model": small, "invariant": True, "cases": 2, "output_tokens": 12}, {"max_logprob_drift": 0}),
        ("fidelity", {"model": small, "cases": 8, "output_tokens": 24}, {"prompt_agreement": 1}),
        ("fidelity", {"model": small, "dtype": "float32", "cases": 8, "output_tokens": 24}, {"top1_agreement": 1}),
    ]
    # Each tuned run follows its stock twin. A graph cannot hold invariance.
    twins = ([each] + [(each[0], each[1] | {"tuned": True}, each[2])] * ("invariant" not in each[1]) for each in stock)
    return [each for both in twins for each in both]


def run(gpus, folder, suite, given):
    source = f"bench.suites.{suite}.spec:SUITE"
    settings = parse_settings(pkgutil.resolve_name(source).settings, given)
    spec = RunSpec(suite, suite, source, settings, Resources.of(settings, None))
    while isinstance(reservation := reserve([spec.resources], gpus), Waiting):
        print(reservation.reason)
        time.sleep(2)
    places = {"log": folder / "log", "cache_dir": folder}
    try:
        return execute(spec, reservation.gpus, **places, cancel=threading.Event(), on_progress=lambda _: None)
    finally:
        reservation.release()


def show(suite, outcome):
    facts = {fact.name: fact.value for fact in outcome.reported(Fact)}
    versions = ", ".join(f"{name} {facts.get(name)}" for name in ("torch", "transformers", "cuda", "driver"))
    setup = [f"{each.hardware}, {each.settings['dtype']}" for each in outcome.reported(Resolved) if each.hardware]
    print(f"\n{suite}: {outcome.status} in {(outcome.finished_at - outcome.started_at).seconds} s", *setup, versions)
    for result in outcome.reported(Result):
        bounds = interval(result.ci_low, result.ci_high)
        print(f"  {result.metric:20} {point_label(result.params):52} {number(result.value):>9}  {bounds}")
    for each in (*outcome.reported(Check), *outcome.reported(Caution)):
        print(f"  {each.message}")


def main():
    found = find_gpus(None)
    if not (gpus := found.gpus):
        sys.exit(" ".join(found.problems) or "This machine has no NVIDIA GPU that NVML can see.")
    faults, stock = [], {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for suite, given, exact in (each for each in plan(folder) if is_wanted(each[0])):
            outcome = run(gpus, folder, suite, given)
            show(suite + ", tuned" * ("tuned" in given), outcome)
            figures = {(each.metric, point_label(each.params)): each.value for each in outcome.reported(Result)}
            for key, value in figures.items() if "tuned" in given else ():
                if key[0].endswith("_per_s") and value and stock.get(key):
                    print(f"  tuned over stock: {key[0]} {key[1]} {value / stock[key]:.2f}")
            stock = figures
            if outcome.status != "succeeded":
                print(*(folder / "log").read_text().splitlines()[-30:], sep="\n")
                faults.append(f"{suite}: {outcome.error}")
            elif not any(each.settings.get("device") == "cuda" for each in outcome.reported(Resolved)):
                faults.append(f"{suite} did not run on the GPU")
            for result in outcome.reported(Result):
                if result.value is None and (result.metric in MAY_BE_UNKNOWN or "category" in result.params):
                    continue
                if result.value is None:
                    faults.append(f"{suite}: {result.metric} is unknown")
                elif result.value != exact.get(result.metric, result.value):
                    faults.append(f"{suite}: {result.metric} is {result.value}, not {exact[result.metric]}")
            faults += [f"{suite}: {check.message}" for check in outcome.reported(Check) if not check.passed]
    sys.exit("\n".join(faults) or print("\nThe GPU check passed."))


if __name__ == "__main__":
    main()
