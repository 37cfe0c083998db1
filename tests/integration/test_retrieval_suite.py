"""The retrieval suite: variants, margins, relevance and embedding models."""

import json
import math
import shutil

import ir_measures
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.engines import retriever
from bench.engines.embedder import load_embedder
from bench.spec.common import ModelSettings
from bench.spec.errors import InputError, RunError
from bench.spec.events import Correction, Resolved
from bench.suites.retrieval.rankings import Ranking, Standing, difference
from bench.suites.retrieval.relevance import relevance
from bench.suites.retrieval.spec import SUITE
from bench.suites.retrieval.starter import library_documents
from storage.records import Check, Result, Sample
from tests.support.helpers import conclusions, details, events_of, only, result, warnings
from tests.support.models import CPU


def test_a_retriever_agrees_with_its_own_lists_at_any_batch_size(retriever_folder):
    events = events_of("retrieval", model=str(retriever_folder), concurrency=[1, 5, 8])
    for size in (1, 5, 8):
        for metric in ("overlap_at_k", "top1_agreement", "identical_rate"):
            assert result(events, metric, concurrency=size).value == 1
        batches = [s.value for s in only(Sample, events) if s.metric == "queries" and s.params["concurrency"] == size]
        assert batches == [size] * (12 // size) + [12 % size] * (size > 1)
        assert result(events, "latency_ms", concurrency=size).n == 12 // size
    assert [check.passed for check in only(Check, events)] == [True] * 6


def test_a_generative_run_says_that_its_timings_differ_from_an_older_searchs(retriever_folder):
    events = events_of("retrieval", model=str(retriever_folder), cases=1)
    assert [each.name for each in only(Correction, events) if each.effect] == ["search_overhead"]


def test_other_lists_fail_the_check_and_are_other_series(retriever_folder, tmp_path):
    folder = shutil.copytree(retriever_folder, tmp_path / "changed")
    lists = json.loads((folder / "smoke_test.json").read_text())
    for case in lists["cases"]:
        case["top20"][-5:] = [f"gone-{n}" for n in range(5)]
    (folder / "smoke_test.json").write_text(json.dumps(lists))
    events, before = (events_of("retrieval", model=str(each)) for each in (folder, retriever_folder))
    assert result(events, "overlap_at_k").value == 0.75
    assert [check.passed for check in only(Check, events)] == [False, True]
    assert "12 by documents that are not in the index" in conclusions(events)
    assert [each.identity for each in only(Resolved, events)] != [each.identity for each in only(Resolved, before)]


def test_a_fault_that_passes_the_check_is_a_clear_difference(retriever_folder, monkeypatch):
    stock = retriever.Retriever.second_logits
    monkeypatch.setattr(retriever.Retriever, "second_logits", lambda *given: 0.97 * stock(*given))
    events = events_of("retrieval", model=str(retriever_folder))
    assert all(check.passed for check in only(Check, events))
    assert result(events, "clear_difference_rate").value > 0.3
    kept = details(events, "difference")[0]
    assert len(kept["reference"]) == len(kept["found"]) == len(kept["scores"]) == 20


@pytest.mark.parametrize("against", [{}, {"against": "variant"}, {"reference_beam": 1, "beam": 3, "k": 5}])
def test_another_beam_is_named_as_the_cause(retriever_folder, against):
    events = events_of("retrieval", **{"model": str(retriever_folder), "beam": 2} | against)
    assert {each["verdict"] for each in details(events, "difference")} == {"beam width"}
    assert result(events, "max_margin").value < 1e-3
    assert ("shorter than k = 20" in warnings(events)) == ("k" not in against)


def test_a_variant_is_timed_against_the_reference(retriever_folder):
    events = events_of("retrieval", model=str(retriever_folder), dtype="bfloat16", logits_fp32=True, against="variant")
    speeds = [result(events, "queries_per_s", **at).value for at in ({"concurrency": 8}, {"arm": "reference"})]
    assert result(events, "speedup").value == pytest.approx(speeds[0] / speeds[1])
    assert result(events, "max_score_drift").value > 1e-3
    assert all(each["reference_scores"] and each["tie_margin"] == 1 for each in details(events, "difference"))


def scored(k, **scores):
    best = sorted(scores, key=scores.get, reverse=True)[:k]
    return Ranking(best, 0, [scores[id] for id in best], lambda id, _: Standing(scores[id]) if id in scores else None)


@pytest.mark.parametrize(
    ("reference", "found", "margin", "verdict"),
    [
        (scored(3, a=9, b=5, c=4.99), scored(3, a=9, b=5, c=5.02), 0.02, "near tie"),
        (scored(2, a=9, b=5, c=4.95), scored(2, a=9, b=5, c=5.01), 0.05, "near tie"),
        (scored(2, a=9, b=5, c=1), scored(2, a=9, b=5, c=5.01), 4, "clear difference"),  # a tie in one of them only
        (Ranking(["a", "b"]), scored(2, a=9, b=2, c=5), 3, "clear difference"),
        (Ranking(["a", "z"]), scored(2, a=9, b=2), 0, "not in the index"),
    ],
)
def test_the_margin_is_the_widest_gap_that_the_lists_disagree_across(reference, found, margin, verdict):
    why = difference(reference, found, 0.1)
    assert (why["margin"], why["verdict"]) == (pytest.approx(margin), verdict)


def test_a_tie_at_the_edge_of_the_beam_is_a_near_tie_however_well_the_newcomer_scores():
    standings = {"a": Standing(-1, 3), "new": Standing(-0.5, 0.01), "b": Standing(None, -0.01)}
    why = difference(Ranking(["a", "b"], 2), Ranking(["new", "a"], 2, [-0.5, -1], lambda id, _: standings[id]), 0.1)
    assert (why["verdict"], why["lost"]) == ("near tie", [{"id": "b", "short_by": 0.01, "in_beam": False}])


IDS = st.sampled_from("abcdefghij")


@given(st.lists(IDS, min_size=1, unique=True), st.dictionaries(IDS, st.integers(-1, 3), min_size=1), st.integers(1, 12))
def test_relevance_equals_ir_measures(ids, grades, k):
    measures = {"recall": ir_measures.R @ k, "reciprocal_rank": ir_measures.RR @ k, "ndcg": ir_measures.nDCG @ k}
    theirs = ir_measures.calc_aggregate(
        measures.values(), {"q": grades}, {"q": {id: -float(n) for n, id in enumerate(ids)}}
    )
    assert relevance(ids, grades, k) == pytest.approx({name: theirs[measure] for name, measure in measures.items()})


@pytest.fixture
def collection(tmp_path):
    """Each query is a document's own text, and that document is relevant, as is one that is not there."""
    documents = library_documents()[:40]
    files = {
        "corpus": [json.dumps({"url": each.url, "text": each.text}) for each in documents],
        "queries": [f"q{n}\t{each.text}" for n, each in enumerate(documents[:12])],
        "judgments": [
            "q0 0 gone 1",
            "q99 0 gone 1",
            *(f"q{n} 0 {each.url} 1" for n, each in enumerate(documents[:10])),
        ],
    }
    for name, lines in files.items():
        (tmp_path / f"{name}.data").write_text("\n".join(lines))
    return {name: str(tmp_path / f"{name}.data") for name in files}


@pytest.mark.parametrize("variant", [{}, {"dtype": "int8"}, {"dtype": "bfloat16", "reindex": False}])
def test_an_embedding_model_is_compared_and_judged(tiny, collection, variant):
    events = events_of("retrieval", model=tiny("bert"), k=5, **collection, **variant)
    assert result(events, "mrr", arm="reference").value == 1
    assert result(events, "recall_at_k", arm="reference").value == pytest.approx(0.95)
    assert result(events, "ndcg_at_k_change").n == 10
    assert (result(events, "max_score_drift").value > 1e-4) == bool(variant)
    assert len([each for each in only(Result, events) if each.metric == "documents_per_s"]) == 1 + (len(variant) == 1)
    assert {each.metric for each in only(Result, events)} == {metric.name for metric in SUITE.metrics}
    assert "'q99', are not in the queries file" in warnings(events)
    assert "'gone', are not in the index" in warnings(events)


def test_a_generative_retriever_is_judged_by_its_urls(retriever_folder, collection):
    events = events_of("retrieval", model=str(retriever_folder), **collection | {"corpus": ""})
    assert result(events, "mrr", concurrency=8).value > 0.5  # chance gives 0.03
    assert result(events, "mrr_change").value == 0


def with_recipe(tiny, tmp_path, pooling, steps=("Transformer", "Pooling"), **overall):
    folder = shutil.copytree(tiny("bert"), tmp_path / "embedder")
    (folder / "Pooling").mkdir()
    files = {
        "modules.json": [{"type": f"sentence_transformers.models.{step}", "path": step} for step in steps],
        "Pooling/config.json": pooling,
        "sentence_bert_config.json": {"max_seq_length": 9},
        "config_sentence_transformers.json": overall,
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return load_embedder(ModelSettings(model=str(folder)), CPU)


@pytest.mark.parametrize(
    ("pooling", "plain"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda states: states.mean(0)),
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode": "max"}, lambda states: states.amax(0)),
        ({"pooling_mode_lasttoken": True}, lambda states: states[-1]),
    ],
)
def test_a_padded_batch_is_pooled_and_cut_as_the_models_files_say(tiny, tmp_path, pooling, plain):
    embedder = with_recipe(tiny, tmp_path, pooling, similarity_fn_name="dot", prompts={"query": "find: "})
    texts = ["a b", "a much longer text " * 9]
    for text, vector in zip(texts, embedder.embed(texts), strict=True):
        ids = torch.tensor([embedder.tokenizer(text)["input_ids"][:9]])
        assert torch.allclose(vector, plain(embedder.module(ids).last_hidden_state[0]), atol=1e-4)
        assert not math.isclose(vector.norm(), 1, abs_tol=0.01)
    assert (embedder.recipe.query_prefix, embedder.recipe.document_prefix) == ("find: ", "")


def test_a_model_with_more_modules_is_refused(tiny, tmp_path):
    with pytest.raises(RunError, match="needs a Dense module"):
        with_recipe(tiny, tmp_path, {}, ("Transformer", "Pooling", "Dense"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"corpus": "c"}, "a corpus needs queries, and an embedding model"),
        ({"judgments": "j"}, "Give the file that has them as queries"),
        ({"model": "m", "corpus": "c", "queries": "q", "beam": 5}, "beam is a setting of generative retrievers"),
        ({"reindex": False}, "reindex is a setting of embedding models"),
        ({"against": "lists", "reference_beam": 5}, "reference_beam does not apply"),
        ({"k": 50}, "lists hold 20 URLs"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        SUITE.parse(given)
