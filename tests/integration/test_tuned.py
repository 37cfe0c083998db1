"""tuned=true against the stock model."""

import random
from itertools import islice

import pytest
import torch

from bench.decoding import answers
from bench.decoding.drafters import ModelDrafter, NgramDrafter
from bench.decoding.lookahead import Branching
from bench.decoding.speculative import Drafting, speculate
from bench.decoding.stream import decode, most_likely
from bench.engines import memory, tuned
from bench.engines.device import Placement
from bench.engines.tuning import require_path
from bench.spec.errors import InputError, RunError
from bench.suites.retrieval.index import IndexSettings
from tests.support.helpers import events_of, result, store_run, warnings
from tests.support.models import load, plain_greedy, plain_logits

pytestmark = pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="it needs x86")
KINDS = {
    "llama": {},
    "qwen2": {},  # with biases
    "mistral": {"sliding_window": 6},
    "gemma3_text": {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {},
}
PROMPT = list(range(10, 21))


@pytest.fixture(scope="module")
def narrow(tiny, tmp_path_factory):
    """A model whose weights fit float16, as those of a bfloat16 checkpoint nearly do."""
    folders = {}

    def folder(kind="llama"):
        if kind not in folders:
            model, folders[kind] = load(tiny(kind, **KINDS[kind])), str(tmp_path_factory.mktemp(kind))
            model.module.half().save_pretrained(folders[kind])
            model.tokenizer.save_pretrained(folders[kind])
        return folders[kind]

    return folder


@pytest.fixture(scope="module", params=["traced", "fixed shapes"])
def pair(request, narrow):
    """The second kind is what CUDA runs, apart from the graph itself."""

    def both(kind="llama"):
        stock, ours = load(narrow(kind)), load(narrow(kind), tuned=request.param == "traced")
        if request.param != "traced":
            for each in (ours.module, ours.module.base_model):
                each.tuned_forward = tuned.Stepper(each, fixed_shapes=True)
        return stock, ours

    return both


@pytest.mark.parametrize("kind", KINDS)
def test_readers_that_take_turns_rewind_and_fork_all_get_the_stock_logits(pair, kind):
    (stock, ours), rng = pair(kind), random.Random(0)
    readers = [(ours.reader(rewindable=True), []) for _ in range(2)]
    for _ in range(70):
        reader, tokens = readers[index := rng.randrange(len(readers))]
        tokens += (new := rng.choices(range(2, 300), k=rng.choice([1, 1, 2, 9, 14])))
        torch.testing.assert_close(reader.read_each(new)[-1], plain_logits(stock, tokens), atol=3e-4, rtol=0)
        if (dice := rng.random()) < 0.2:
            del tokens[max(1, len(tokens) - rng.randrange(5)) :]
            reader.rewind(len(tokens))
        elif dice < 0.3:
            readers[1 - index] = reader.fork(), list(tokens)
    assert max(len(tokens) for _, tokens in readers) > 2 * tuned.MIN_CAPACITY  # so the static cache has grown


def test_padded_rows_drafts_and_look_ahead_give_the_stock_outputs(pair):
    stock, ours = pair()
    rows, readers = [PROMPT, PROMPT[:4], PROMPT[3:]], (stock.reader(), ours.reader())
    for _ in range(4):
        expected, found = (reader.read_rows(rows) for reader in readers)
        torch.testing.assert_close(found, expected, atol=3e-4, rtol=0)
        rows = [[token] for token in most_likely(expected, rows)]
    for drafter in (NgramDrafter(1), ModelDrafter(ours, ours, 0)):
        rounds = speculate(ours.reader(rewindable=True), PROMPT, Drafting(drafter, 4, 1), (), 30)
        assert [token for each in rounds for token in each.tokens] == plain_greedy(stock, PROMPT, 30)
    written = [
        list(answers.write(m, [PROMPT, PROMPT[2:]], [[1], [2]], Branching(4, 3, 1.0), 16))[-1] for m in (stock, ours)
    ]
    assert [each.answers for each in written[0]] == [each.answers for each in written[1]]


def test_a_step_runs_no_python_of_the_model_and_reads_half_the_bytes(narrow):
    stock, ours, calls = load(narrow()), load(narrow(), tuned=True), []
    ours.module.model.layers[0].register_forward_hook(lambda *_: calls.append(1))
    assert (list(islice(decode(ours.reader(), PROMPT), 9)), calls) == (plain_greedy(stock, PROMPT, 9), [1])
    assert memory.weight_bytes(ours) == pytest.approx(memory.weight_bytes(stock) / 2, rel=0.02)


def test_invariance_holds_on_top_and_the_reference_is_the_stock_model(narrow, tiny):
    events = events_of("numerics", model=narrow(), tuned=True, invariant=True, cases=2, output_tokens=12, concurrency=3)
    assert {e.value for e in events if getattr(e, "metric", "") == "max_logprob_drift" and hasattr(e, "n")} == {0}
    rounded = events_of("numerics", model=tiny(), tuned=True, cases=1, output_tokens=12)
    assert result(events, "reference_kl").value < 1e-9 < result(rounded, "reference_kl").value
    assert ("do not fit float16" in warnings(events), "do not fit float16" in warnings(rounded)) == (False, True)


@pytest.mark.parametrize(("kind", "options"), [("qwen2", {}), ("mistral", {"sliding_window": 40})])
def test_invariant_steps_have_the_bits_of_a_call_of_any_size(tiny, kind, options):
    model = load(tiny(kind, head_dim=16, **options), tuned=True, invariant=True)  # whose cache is read in place
    tokens, reader = random.Random(0).choices(range(2, 300), k=tuned.MOST_ROWS + 11), model.reader()
    steps = torch.stack([reader.read([token]) for token in tokens])
    for count in (*range(2, 16), 31, 32, *range(tuned.MOST_ROWS - 1, tuned.MOST_ROWS + 3), len(tokens)):
        assert torch.equal(model.reader().read_each(tokens[:count]), steps[:count]), count
    with model.invariance.suspended():
        torch.testing.assert_close(model.reader().read_each(tokens), steps, atol=1e-3, rtol=0)


def test_every_suite_takes_it_and_has_series_of_its_own(db, narrow, retriever_folder, tiny, tmp_path):
    (tmp_path / "corpus.csv").write_text("id,text\n" + "".join(f"{n},text number {n**3}\n" for n in range(30)))
    (tmp_path / "queries.txt").write_text("number 8\nanother text")
    files = {"corpus": str(tmp_path / "corpus.csv"), "queries": str(tmp_path / "queries.txt")}
    for suite, settings in (
        ("throughput", {"model": narrow(), "prompt_tokens": 4, "output_tokens": 3, "repeats": 1}),
        ("speculative", {"model": narrow(), "draft": narrow(), "cases": 1, "output_tokens": 6}),
        ("lookahead", {"model": narrow(), "cases": 2, "output_tokens": 3}),
        ("retrieval", {"model": str(retriever_folder)}),
        ("retrieval", {"model": tiny("bert"), **files}),
    ):
        stock, ours = (store_run(db, suite=suite, tuned=each, **settings) for each in (False, True))
        assert (ours.identity, "tuned" in stock.identity) == (stock.identity | {"tuned": True}, False)
    assert db.rows("SELECT min(value) AS least FROM results WHERE metric = 'overlap_at_k'")[0]["least"] > 0.9


@pytest.mark.parametrize(
    ("placement", "more", "reason"),
    [
        (("cpu", "bfloat16", 1), {}, "Leave dtype out"),
        (("mps", "float16", 1), {}, "one CUDA device"),
        (("cuda", "bfloat16", 1, 2), {}, "one CUDA device"),
        (("cuda", "bfloat16", 1), {"invariant": True}, "cannot hold invariant"),
        (("cuda", "bfloat16", 1), {"has_cache": False}, "embedding model"),
    ],
)
def test_where_there_is_no_path_it_says_so(placement, more, reason):
    with pytest.raises(RunError, match=reason):
        require_path("a model", Placement(*placement), **more)


def test_a_model_that_it_would_get_wrong_is_refused(tiny, narrow, monkeypatch):
    for kind in ("mamba", "mixtral"):
        with pytest.raises(RunError, match="it takes a dense model"):
            load(tiny(kind), tuned=True)
    with pytest.raises(InputError, match="Leave tuned out"):
        IndexSettings(tuned=True)
    masks = tuned.Stepper._masks
    monkeypatch.setattr(tuned.Stepper, "_masks", lambda *given: [0 * each for each in masks(*given)])
    with pytest.raises(RunError, match="its outputs would move"):
        load(narrow(), tuned=True)
