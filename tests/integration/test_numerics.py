"""The numerics suite, invariance, and the pinned outputs."""

from datetime import timedelta
from itertools import count, cycle, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.engines.reader import Reader
from bench.experiments.compare.historical import compare_stored
from bench.history import pins
from bench.regressions.triage import triage
from bench.spec.errors import RunError
from bench.spec.servers import Server
from bench.suites.numerics import calls
from bench.suites.numerics.pinned import against_baseline
from storage.queries import alerts, history, runs
from storage.records import Check, Detail
from tests.support.helpers import (
    FIRST_NIGHT,
    NO_CONFIG,
    conclusions,
    details,
    events_of,
    only,
    result,
    store_run,
    warnings,
)
from tests.support.mock_server import mock_server
from tests.support.models import TOKENS, load, plain_greedy, plain_logits, write_model

PROMPT = [5, 9, 44, 71]
WIDE = {"hidden_size": 72, "intermediate_size": 203}  # no multiple of any vector's width
KINDS = [
    ("llama", {}),
    ("gpt2", {}),
    ("mistral", {"sliding_window": 4}),
    ("gemma2", {"sliding_window": 4}),
    ("qwen3", {}),
    ("mistral", {"sliding_window": 20, "head_dim": 32}),  # wide enough for attention to read the cache in place
]


@pytest.mark.parametrize(("kind", "options"), KINDS[:3])
def test_every_probe_predicts_the_step_that_it_is_compared_with(tiny, kind, options):
    model = load(tiny(kind, **options))
    tokens = calls.transcribe(model, PROMPT, 12).tokens
    assert tokens == plain_greedy(model, PROMPT, 12)
    sized, crowded = (
        list(calls.in_sizes(model, PROMPT, tokens, [1, 2, 8])),
        list(calls.in_a_crowd(model, PROMPT, tokens, 3)),
    )
    assert {(p["batch_size"], step) for step, p, _ in sized} == {(n, step) for n in (1, 2, 8) for step in range(n, 12)}
    assert [step for step, _, _ in crowded] == list(range(12))
    for step, _, logits in sized + crowded:
        torch.testing.assert_close(logits, plain_logits(model, [*PROMPT, *tokens[:step]]), atol=1e-3, rtol=0)


def test_a_fault_that_only_batched_calls_have_is_found_and_fails_the_limits(tiny, monkeypatch):
    limited = {"model": tiny(), "cases": 2, "max_drift": 0.01, "max_flip_rate": 0}
    clean = events_of("numerics", **limited)
    assert all(check.passed for check in only(Check, clean))
    assert (
        result(clean, "p99_logprob_drift", batch_size=2).value <= result(clean, "max_logprob_drift", batch_size=2).value
    )
    read_each = Reader.read_each
    monkeypatch.setattr(Reader, "read_each", lambda self, tokens: read_each(self, tokens) * (-1) ** (len(tokens) == 3))
    events = events_of("numerics", **limited)
    assert [result(events, "flip_rate", batch_size=size).value for size in (1, 2, 3, 8)] == [0, 0, 1, 0]
    assert [result(events, "bit_identical_rate", batch_size=size).value for size in (1, 3)] == [1, 0]
    assert result(events, "mean_kl", batch_size=3).value > 1
    assert result(events, "max_flip_margin", batch_size=3).value == max(
        data["margin"] for data in details(events, "flip")
    )
    assert {len(data[side]) for data in details(events, "worst_step") for side in ("single", "batched")} == {4}
    assert [check.params for check in only(Check, events) if not check.passed] == [{"batch_size": 3}] * 2


def test_the_reference_shows_what_a_narrower_type_or_another_attention_costs(tiny):
    def cost(**settings):
        events = events_of("numerics", model=tiny(), cases=1, batch_sizes=1, concurrency=1, **settings)
        return result(events, "reference_kl").value

    assert cost(reference=tiny()) == 0
    assert 0 < cost(attention="eager") < 1e-8 < cost(dtype="float16") < cost(dtype="bfloat16") < cost(dtype="int8")
    with pytest.raises(RunError, match="another vocabulary"):
        cost(reference=tiny(vocab_size=2 * TOKENS))


@pytest.fixture(scope="module", params=[(*kind, dtype) for kind in KINDS for dtype in ("float32", "bfloat16")], ids=str)
def invariant(request, tiny):
    kind, options, dtype = request.param
    return load(tiny(kind, **WIDE | options), dtype, invariant=True)


@settings(max_examples=4)
@given(st.lists(st.integers(1, 32), min_size=2, max_size=4), st.randoms(use_true_random=False))
def test_invariant_logits_are_the_same_to_the_bit_however_they_are_batched(invariant, sizes, rng):
    tokens = [rng.randrange(2, TOKENS) for _ in range(sum(sizes))]
    one_by_one, in_parts = invariant.reader(), invariant.reader()
    expected = torch.stack([one_by_one.read([token]) for token in tokens])
    ends = [sum(sizes[:n]) for n in range(len(sizes) + 1)]
    assert torch.equal(torch.cat([in_parts.read_each(tokens[a:b]) for a, b in pairwise(ends)]), expected)
    assert torch.equal(invariant.reader().read_rows([[7, *tokens, 8], tokens, [9]])[1], expected[-1])


@pytest.mark.parametrize(("kind", "options"), KINDS)
def test_invariance_computes_what_the_stock_model_does_and_can_be_suspended(tiny, kind, options):
    model, stock = (load(tiny(kind, **WIDE | options), invariant=each) for each in (True, False))
    expected = stock.reader().read_each(PROMPT * 3)
    torch.testing.assert_close(model.reader().read_each(PROMPT * 3), expected, atol=1e-3, rtol=0)
    with model.invariance.suspended():
        assert torch.equal(model.reader().read_each(PROMPT * 3), expected)


def test_invariance_is_checked_priced_and_refused_where_it_does_not_hold(tiny):
    events = events_of("numerics", model=tiny(), cases=2, invariant=True, output_tokens=10)
    assert [check.passed for check in only(Check, events)] == [True] * 5
    assert result(events, "invariant_cost").n == 2
    with pytest.raises(RunError, match="cannot be made invariant in int8"):
        load(tiny(), "int8", invariant=True)


def test_new_weights_alert_until_someone_accepts_them_which_moves_the_pin(db, tmp_path, monkeypatch):
    nights = count()
    monkeypatch.setattr("bench.regressions.triage.now", lambda: FIRST_NIGHT + timedelta(days=2.5))  # after the third

    def night(seed):
        model = write_model(tmp_path / "model", seed=seed)
        run = store_run(db, next(nights), suite="numerics", model=model, cases=2, batch_sizes=1, concurrency=1)
        return run, result([r for _, r in history.results(db, run.run_id)], "baseline_agreement").value

    assert [night(0)[1], night(0)[1]] == [None, 1]
    changed, agreement = night(1)
    opened = alerts.still_open(db)
    assert (agreement, {alert.metric for alert in opened}) == (0, {"baseline_agreement", "baseline_drift"})
    assert "model_weights" in opened[0].differences
    assert pins.changed_outputs(db, [changed]) == {changed.run_id: opened[0]}
    assert [d.data["step"] for d in runs.details(db, changed.run_id) if d.kind == "pinned_divergence"] == [0, 0]
    triage(db, opened[0].incident_id, "accept", "", NO_CONFIG)
    assert (pins.pinned_run(db, changed), pins.changed_outputs(db, [changed])) == (changed, {})
    again, agreement = night(2)
    assert (agreement, {alert.run_id for alert in alerts.still_open(db)}) == (0, {again.run_id})
    assert (night(1)[1], alerts.still_open(db)) == (1, [])


def test_transcripts_are_compared_with_and_without_their_text(db, tiny):
    _, private = (store_run(db, n, suite="numerics", model=tiny(), cases=1, keep_text=not n) for n in range(2))
    assert result([r for _, r in history.results(db, private.run_id)], "baseline_agreement").value == 1
    data = runs.details(db, private.run_id)[0].data
    assert all(data[name].startswith("sha256:") for name in ("prompt", "output", "tokens"))
    worst = next(each.data for each in runs.details(db, private.run_id) if each.kind == "worst_step")
    assert {text for text, _ in worst["single"] + worst["batched"]} == {"hidden"}


def on_a_server(tops, has_logprobs=True, **settings):
    """Only the first prompt gets `tops`, each in turn."""
    turns, usual = cycle(tops), [{" x": -0.1, " y": -3.0}]

    def answer(body):
        return next(turns) if "raining" in str(body) else usual

    with mock_server(tops=answer, has_logprobs=has_logprobs) as server:
        return events_of("numerics", Server(name="s", url=server.url), url=server.url, cases=1, **settings)


def close_call(lead):
    """` b` leads ` c` by that much at the second step."""
    second = sorted({" b": -1 + lead / 2, " c": -1 - lead / 2}.items(), key=lambda pair: -pair[1])
    return [{" a": -0.1, " z": -5.0}, dict(second)]


@pytest.mark.parametrize("api", ["chat", "completions"])
def test_distinct_outputs_under_load_are_counted_with_their_margins(api):
    events = on_a_server([close_call(0.02)] * 10 + [close_call(-0.02)], api=api, max_distinct_outputs=1)
    assert [result(events, "distinct_outputs", concurrency=users).value for users in (1, 4)] == [1, 2]
    assert result(events, "max_logprob_drift", concurrency=4).value == pytest.approx(0.02)
    assert details(events, "divergence")[0]["margin"] == pytest.approx(0.02)
    assert [check.passed for check in only(Check, events)] == [True, False]
    assert "2 in 8 at concurrency 4" in conclusions(events)


def test_an_impossible_candidate_does_not_hide_the_kl():
    before, after = ({" a": a, " b": b, " c": -9999.0} for a, b in ((-0.1, -2.4), (-0.6, -0.8)))
    events = on_a_server([[before]] * 3 + [[after]] * 8)
    assert result(events, "mean_kl", concurrency=4).value > 0.1


def test_two_stored_runs_outputs_are_compared_with_each_other(db, tmp_path):
    ids = [
        store_run(db, seed, suite="numerics", model=write_model(tmp_path, seed=seed), cases=1, batch_sizes=1).run_id
        for seed in (0, 1)
    ]
    for compared in (ids, ids[1:]):
        found = compare_stored(db, compared, "5%", NO_CONFIG)
        assert [row.verdict for row in found.rows if row.metric == "baseline_agreement"] == ["worse"]


def test_a_limit_that_cannot_be_measured_does_not_pass():
    events = on_a_server([close_call(1)], has_logprobs=False, max_drift=1)
    assert [check.passed for check in only(Check, events)] == [False]
    assert "no log-probabilities" in warnings(events)


@pytest.mark.parametrize(
    ("pinned", "later", "has_logprobs", "agreement"),
    [
        ([0.02], [-0.02], True, 0),  # an engine that repeats itself has no excuse
        ([0.02, 0.06], [-0.02], True, 1),
        ([2, 2.04], [-2], True, 0),
        ([1, -1], [-1], False, 1),  # it gave that answer before, too
        ([1], [-1], False, 0),
        ([2], [-2, -6], True, 0),  # its new variation is no excuse
    ],
)
def test_a_change_is_judged_against_the_engines_own_variation(pinned, later, has_logprobs, agreement):
    old, new = (
        only(Detail, on_a_server(map(close_call, leads), has_logprobs, concurrency=1)) for leads in (pinned, later)
    )
    assert result(list(against_baseline(new, old)), "baseline_agreement").value == agreement
