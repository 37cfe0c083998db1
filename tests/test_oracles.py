"""Compares our decoders with the programs that define their methods.

Those are other authors' work and no part of this repository. INFERWATCH_REFERENCE names their folder.
"""

import os
import sys
import types
from itertools import islice
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.decoding.lookahead import Branching, look_ahead
from bench.decoding.sampler import Sampler
from bench.engines.retriever import load_retriever
from bench.engines.retriever_folder import Sizes, write_table
from bench.spec.common import ModelSettings
from bench.spec.sampling import Sampling
from bench.suites.retrieval.run import find
from tests.models import CPU, load, write_model

FOLDER = Path(os.environ.get("INFERWATCH_REFERENCE", "absent"))
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="INFERWATCH_REFERENCE names no reference programs")


def program(name):
    module = types.ModuleType(name)
    module.__package__ = "reference"
    private = types.SimpleNamespace(KVCache=None, softcap=None)  # the sampler imports these from its own model
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "reference", types.ModuleType("reference"))
        patch.setitem(sys.modules, "reference.bard_core", private)
        exec((FOLDER / f"{name}.py.txt").read_text(), vars(module))
    return module


@given(st.integers(0, 999), st.sampled_from([0, 1, 7]), st.sampled_from([0.3, 0.95, 1.0]), st.floats(0.5, 2))
def test_the_sampler_draws_the_same_token(seed, top_k, top_p, penalty):
    theirs = program("sampler")
    logits = 3 * torch.randn(1, 60, generator=torch.Generator().manual_seed(seed))
    recent = [int(logits.argmax()), 3, 3, 20]
    ours = Sampler(Sampling(top_k=top_k, top_p=top_p, repetition_penalty=penalty), torch.zeros(60).bool(), seed)
    token = ours(logits, [recent])[0]
    theirs.penalize_recent(logits[0], recent, penalty)
    assert token == theirs.sample(logits[0], 0.8, top_k, top_p, torch.Generator().manual_seed(seed))


def test_look_ahead_chooses_tokens_as_often(tiny, monkeypatch):
    """The two draw their random numbers in different orders, so only the distributions can agree."""
    model, draws, theirs = load(tiny(initializer_range=0.5)), 400, []
    prompt, generate = model.prompt("Who is the shortest?"), program("lookahead").lookahead_generate
    ours = [next(islice(look_ahead(model, prompt, Branching(4, 4, 0.7), seed), 1)) for seed in range(draws)]
    monkeypatch.setattr(model.tokenizer, "decode", lambda token, **_: theirs.append(int(token)))
    torch.manual_seed(0)
    for _ in range(draws):
        generate(model.module, model.tokenizer, "cpu", "Who is the shortest?", 1, 4, 4)
    assert len(set(theirs)) > 1
    assert max(abs(ours.count(token) - theirs.count(token)) for token in {*ours, *theirs}) / draws < 0.1


def test_retrieval_gives_the_same_lists_in_a_folder_that_states_no_sizes(tmp_path):
    sizes, rng = Sizes(), torch.Generator().manual_seed(0)
    write_model(tmp_path, "qwen3", vocab_size=sizes.text_tokens + 2 * sizes.codes, tie_word_embeddings=False)
    first = torch.randperm(sizes.codes, generator=rng)[:50].repeat(10)
    second = torch.randperm(sizes.codes, generator=rng)[:500]
    write_table(tmp_path, first.tolist(), second.tolist(), [f"page-{n}" for n in range(500)])
    queries = ["Hello   World", "a", "a long query " * 30]
    theirs = program("webgr_retrieval").GRCPU(str(tmp_path), torch.float32).search(queries)
    ours = find(load_retriever(ModelSettings(model=str(tmp_path)), CPU), queries, 20)
    for our_list, their_list in zip(ours, theirs, strict=True):
        assert [url for url, _ in our_list] == [url for url, *_ in their_list]
        assert [score for _, score in our_list] == pytest.approx([score for _, score, _ in their_list], abs=1e-4)
