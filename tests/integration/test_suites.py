"""Each suite from its job to its results, on tiny models."""

import pytest
import torch

from bench.engines.reader import Reader
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.spec.events import Fact, Resolved
from bench.spec.registry import load_suite
from bench.suites.throughput import power
from bench.suites.throughput import spec as throughput
from bench.suites.throughput.run import run as run_throughput
from storage.records import Detail, Result, Sample
from tests.support.helpers import events_of, only, result, warnings
from tests.support.models import tokenizer, write_model


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("suite", ["throughput", "speculative", "accuracy", "lookahead", "numerics", "fidelity"])
def test_a_suite_gives_what_it_declares(tiny, tmp_path, suite, chat):
    model = tiny() if chat else write_model(tmp_path, "gpt2", words=tokenizer(chat=False))
    more = {
        "speculative": {"draft": model, "cases": 2, "p_min": 0},
        "accuracy": {"cases": 3},
        "lookahead": {"cases": 3, "concurrency": 2},
        "numerics": {"cases": 1, "reference": model},
        "fidelity": {"cases": 3},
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


def test_the_users_prompts_are_used_and_a_shortfall_is_reported(tiny, tmp_path):
    (path := tmp_path / "prompts.txt").write_text("first\nsecond\n")
    events = events_of("numerics", model=tiny(), prompts=str(path), cases=5)
    assert [d.data["prompt"] for d in only(Detail, events) if d.kind == "transcript"] == ["first", "second"]
    assert "only 2 prompts" in warnings(events)
