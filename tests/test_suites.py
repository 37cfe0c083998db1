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
from bench.suites.numerics.run import probes, transcribe
from bench.suites.speculative import spec as speculative
from bench.suites.throughput import power
from bench.suites.throughput import spec as throughput
from bench.suites.throughput.run import run as run_throughput
from storage import history, runs
from storage.records import Check, Detail, Result, Sample
from tests.helpers import events_of, only, result, store_run, warnings
from tests.models import load, plain_greedy, plain_logits, tokenizer, write_model


@pytest.mark.parametrize("chat", [True, False])
@pytest.mark.parametrize("suite", ["throughput", "speculative", "lookahead", "numerics"])
def test_a_suite_gives_what_it_declares(tiny, tmp_path, suite, chat):
    model = tiny() if chat else write_model(tmp_path, "gpt2", words=tokenizer(chat=False))
    more = {"speculative": {"draft": model, "cases": 2}, "lookahead": {"cases": 3}, "numerics": {"cases": 1}}
    events = events_of(suite, model=model, output_tokens=10, **more.get(suite, {}))
    declared = {metric.name for metric in load_suite(suite).metrics} - {"baseline_agreement"}
    declared -= {metric.name for metric in power.METRICS}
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


def test_a_model_that_drafts_for_itself_is_always_accepted(tiny):
    events = events_of("speculative", model=tiny(), draft=tiny(), cases=3, p_min=[0, 1], output_tokens=10)
    assert result(events, "acceptance_rate", p_min=0).value == result(events, "identical_rate", p_min=0).value == 1
    assert result(events, "acceptance_rate", p_min=1).value is None
    assert result(events, "tokens_per_round", p_min=1).value == 1
    assert "Nothing was drafted at n draft 8, p min 1.0" in warnings(events)


def test_the_speedup_is_paired_by_prompt_and_may_be_under_one():
    settings, samples = speculative.Settings(), []
    for case, (plain, ratio) in enumerate([(10, 0.5), (100, 0.4), (1000, 0.625)]):
        samples.append(Sample(str(case), "plain", "tokens_per_s", plain))
        raw = {"drafted": 10, "accepted": 3 * case, "rounds": 4, "round_tokens": 4 + 3 * case, "identical": case > 0}
        for metric, value in (raw | {"tokens_per_s": plain * ratio}).items():
            samples.append(Sample(str(case), "speculative", metric, float(value), settings.points()[0]))
    found = list(speculative.summarise(settings, samples))
    assert result(found, "speedup").value == pytest.approx(0.5)
    assert result(found, "acceptance_rate").value == pytest.approx(9 / 30)
    assert result(found, "tokens_per_round").value == pytest.approx(21 / 12)
    assert "1 of 3 outputs differ" in warnings(found)
    assert "Too small" not in warnings(found)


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


def test_every_probe_predicts_the_step_that_it_is_compared_with(tiny):
    model, prompt = load(tiny()), [5, 9, 44, 71]
    tokens, singles = transcribe(model, prompt, 12)
    assert tokens == plain_greedy(model, prompt, 12)
    made = list(probes(model, prompt, tokens, singles, [1, 2, 8]))
    assert {(p.size, p.step) for p in made} == {(size, step) for size in (1, 2, 8) for step in range(size, 12)}
    for probe in made:
        plain = plain_logits(model, [*prompt, *tokens[: probe.step]]).double().log_softmax(-1)
        torch.testing.assert_close(probe.batched, plain, atol=1e-4, rtol=0)


def test_numerics_finds_a_fault_that_only_batched_calls_have(tiny, monkeypatch):
    clean = events_of("numerics", model=tiny(), cases=1)
    assert result(clean, "max_logprob_drift", batch_size=8).value < 1e-3
    read_each = Reader.read_each
    monkeypatch.setattr(Reader, "read_each", lambda self, tokens: read_each(self, tokens) * (-1) ** (len(tokens) == 3))
    events = events_of("numerics", model=tiny(), cases=1)
    assert [result(events, "flip_rate", batch_size=size).value for size in (1, 2, 3, 8)] == [0, 0, 1, 0]
    assert result(events, "mean_kl", batch_size=3).value > 1
    assert result(events, "max_logprob_drift", batch_size=1).value == 0
    assert {d.params["batch_size"] for d in only(Detail, events) if d.kind == "flip"} == {3}


def test_new_weights_show_as_disagreement_with_the_first_run_on_one_series(db, tmp_path):
    agreement = []
    for night, seed in enumerate((0, 0, 1)):
        run = store_run(db, night, suite="numerics", model=write_model(tmp_path / "model", seed=seed), cases=2)
        agreement += [(s.series_id, r.value) for s, r in history.results(db, run.run_id) if "agreement" in r.metric]
    assert [value for _, value in agreement] == [None, 1, 0]
    assert len({series for series, _ in agreement}) == 1


def test_transcripts_are_compared_with_and_without_their_text(db, tiny):
    _, private = (store_run(db, n, suite="numerics", model=tiny(), cases=1, keep_text=not n) for n in range(2))
    assert result([r for _, r in history.results(db, private.run_id)], "baseline_agreement").value == 1
    assert all(value.startswith("sha256:") for value in runs.details(db, private.run_id)[0].data.values())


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
