"""Each suite from its job to its results, on tiny models."""

import json
import math
import shutil

import pytest
import torch

from bench.engines.reader import Reader
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Fact, Resolved
from bench.spec.registry import load_suite
from bench.suites.lookahead import spec as lookahead
from bench.suites.throughput import power
from bench.suites.throughput import spec as throughput
from bench.suites.throughput.run import run as run_throughput
from storage.records import Check, Detail, Result, Sample
from tests.helpers import events_of, only, result, warnings
from tests.models import tokenizer, write_model


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("suite", ["throughput", "speculative", "lookahead", "numerics"])
def test_a_suite_gives_what_it_declares(tiny, tmp_path, suite, chat):
    model = tiny() if chat else write_model(tmp_path, "gpt2", words=tokenizer(chat=False))
    more = {
        "speculative": {"draft": model, "cases": 2, "p_min": 0},
        "lookahead": {"cases": 3},
        "numerics": {"cases": 1, "reference": model},
    }
    events = events_of(suite, model=model, output_tokens=10, **more.get(suite, {}))
    declared = {metric.name for metric in load_suite(suite).metrics} - {"baseline_agreement"}
    declared -= {metric.name for metric in power.METRICS} | {"baseline_drift", "invariant_cost"}
    assert {each.metric for each in only(Result, events)} == declared
    for each in only(Result, events):
        assert each.ci_low is None or each.ci_low <= each.value <= each.ci_high
    assert only(Sample, events)
    assert only(Detail, events)
    assert only(Resolved, events)[0].settings == {
        "device": "cpu",
        "dtype": "float32",
        "threads": torch.get_num_threads(),
    }
    assert {"torch", "transformers", "cpu", "model_weights"} <= {fact.name for fact in only(Fact, events)}


def test_throughput_follows_its_definitions_on_a_clock_that_counts_calls(tiny, monkeypatch):
    """Reading the prompt takes 1 s and each later step 0.1 s, so every figure is known."""
    time, forward = [0.0], Reader._forward

    def slow(reader, rows, keep):
        time[0] += 0.1 if reader.length else 1.0
        return forward(reader, rows, keep)

    monkeypatch.setattr(Reader, "_forward", slow)
    # Every token is an end token: a suite that stopped at one would time a single step.
    model = tiny(eos_token_id=list(range(390)))
    settings = throughput.Settings(model=model, prompt_tokens=(5,), concurrency=(3,), output_tokens=11)
    samples = only(Sample, list(run_throughput(settings, Context(lambda _: None, clock=lambda: time[0]))))
    results = list(throughput.summarise(settings, samples))
    for method in ("greedy", "sample"):
        assert result(results, "ttft_ms", method=method).value == pytest.approx(1000)
        assert result(results, "tpot_ms", method=method).value == pytest.approx(100)
        assert result(results, "output_tokens_per_s", method=method).value == pytest.approx(3 * 11 / 2)
    assert result(results, "sampling_cost").value == pytest.approx(1)


def test_too_few_repeats_give_no_interval_and_say_so(tiny):
    events = events_of("throughput", model=tiny(), repeats=3, prompt_tokens=4, concurrency=1, method="greedy")
    assert result(events, "tpot_ms").ci_low is None
    assert "Too small for a verdict" in warnings(events)


def test_work_that_does_not_fit_the_context_is_refused(tiny):
    with pytest.raises(RunError, match="at most 512 tokens"):
        events_of("throughput", model=tiny(), prompt_tokens=510)


@pytest.mark.parametrize(("wins", "verdict"), [(3, False), (12, True)])
def test_look_ahead_gives_a_verdict_only_when_the_exact_test_does(wins, verdict):
    settings, samples = lookahead.Settings(), []
    for case in range(20):
        for arm, point, correct, seconds in (
            ("greedy", {}, case == 19, 1),
            ("lookahead", settings.points()[0], case < wins, 3),
        ):
            raw = {"correct": correct, "seconds": seconds, "cut_off": 0, "unparsed": 0, "chance": 0.25}
            samples += [Sample(str(case), arm, metric, float(value), point) for metric, value in raw.items()]
    found = list(lookahead.summarise(settings, samples))
    assert result(found, "accuracy_gain").value == pytest.approx((wins - 1) / 20)
    assert result(found, "cost_ratio").value == 3
    assert ("Too small for a verdict" not in warnings(found)) == verdict


def test_equal_seeds_give_equal_answers_whatever_ran_before(tiny):
    def answers(**settings):
        events = events_of("lookahead", model=tiny(), output_tokens=6, **settings)
        return {(d.case_id, d.arm): d.data for d in only(Detail, events)}

    assert answers(cases=2).items() < answers(cases=4).items()
    assert answers(cases=2) != answers(cases=2, seed=1)


def test_the_users_prompts_are_used_and_a_shortfall_is_reported(tiny, tmp_path):
    (path := tmp_path / "prompts.txt").write_text("first\nsecond\n")
    events = events_of("numerics", model=tiny(), prompts=str(path), cases=5)
    assert [d.data["prompt"] for d in only(Detail, events) if d.kind == "transcript"] == ["first", "second"]
    assert "only 2 prompts" in warnings(events)


def test_retrieval_agrees_with_its_own_reference_lists(retriever_folder):
    events = events_of("retrieval", model=str(retriever_folder), concurrency=[1, 5])
    for size in (1, 5):
        for metric in ("overlap_at_k", "top1_agreement", "identical_rate"):
            assert result(events, metric, concurrency=size).value == 1
        assert math.isfinite(result(events, "queries_per_s", concurrency=size).value)
    assert [check.passed for check in only(Check, events)] == [True] * 4


def test_other_reference_lists_fail_the_check_and_are_other_series(retriever_folder, tmp_path):
    folder = shutil.copytree(retriever_folder, tmp_path / "changed")
    lists = json.loads((folder / "smoke_test.json").read_text())
    for case in lists["cases"]:
        case["top20"][-5:] = [f"gone-{n}" for n in range(5)]
    (folder / "smoke_test.json").write_text(json.dumps(lists))
    events, before = (events_of("retrieval", model=str(each)) for each in (folder, retriever_folder))
    assert result(events, "overlap_at_k").value == 0.75
    assert {check.name: check.passed for check in only(Check, events)} == {
        "overlap_at_k": False,
        "top1_agreement": True,
    }
    assert only(Resolved, events)[-1].identity != only(Resolved, before)[-1].identity
