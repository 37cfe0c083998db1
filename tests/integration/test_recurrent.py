"""Models with recurrent layers, some of which transformers gets wrong in a call of several tokens on a filled cache."""

import pytest
import torch

from bench.engines.reader import Reader
from bench.engines.tree import open_tree
from bench.spec.errors import RunError
from bench.suites.numerics import calls
from tests.support.helpers import events_of, result, warnings
from tests.support.models import load, plain_logits

MAMBA2 = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 8, "mamba_chunk_size": 4}
HYBRID = {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False}
KINDS = {
    "mamba": {},
    "falcon_mamba": {},
    "mamba2": {"num_heads": 8, "n_groups": 1, "state_size": 8, "chunk_size": 4},
    "jamba": HYBRID | {"num_experts": 1, "num_experts_per_tok": 1},
    "zamba": HYBRID | {"num_hidden_layers": 6},
    "bamba": MAMBA2 | {"attn_layer_indices": [1]},
    "falcon_h1": MAMBA2 | {"mamba_d_ssm": 64},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "xlstm": {"hidden_size": 128, "num_heads": 2, "num_blocks": 2, "chunk_size": 4},
}
TEXT = list(range(10, 26))


@pytest.fixture(scope="module", params=KINDS)
def model(request, tiny):
    return load(tiny(request.param, **KINDS[request.param]))


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_a_reader_gives_the_uncached_logits_in_calls_of_any_size(model):
    reader = model.reader()
    found = torch.cat([reader.read_each(TEXT[a:b]) for a, b in ((0, 5), (5, 6), (6, 8), (8, 11))])
    assert_near(found, torch.stack([plain_logits(model, TEXT[:end]) for end in range(1, 12)]))
    assert_near(reader.fork().read(TEXT[11:]), plain_logits(model, TEXT))


def test_a_tree_gives_the_uncached_logits(model):
    tree = open_tree(model.module)
    (root,) = tree.start([TEXT])
    tree.read([root.child(7), root.child(8)])
    assert_near(root.child(8).output, plain_logits(model, [*TEXT, 8]))


def test_only_a_model_whose_own_call_is_wrong_is_read_stepwise(model):
    (reader := Reader(model.module)).read(TEXT[:-2])
    assert model.drops_state == ((reader.read(TEXT[-2:]) - plain_logits(model, TEXT)).abs().max() > 1e-3)


def test_no_draft_is_checked_on_a_recurrent_state(model):
    with pytest.raises(RunError, match="cannot be rolled back"):
        model.reader(rewindable=True)


@pytest.mark.parametrize("kind", ["mamba", "mamba2"])
def test_the_trial_tells_a_lost_state_from_the_rounding_of_bfloat16(tiny, kind):
    folder = tiny(kind, **KINDS[kind])
    assert load(folder, "bfloat16").drops_state == load(folder).drops_state


@pytest.mark.parametrize("kind", ["mamba", "mamba2"])
def test_numerics_names_the_fault_whenever_it_shows_it(tiny, kind):
    events = events_of("numerics", model=tiny(kind, **KINDS[kind]), cases=1, output_tokens=6, batch_sizes=2)
    has_drifted = result(events, "max_logprob_drift", batch_size=2).value > 1e-3
    assert ("a fault in transformers" in warnings(events)) == has_drifted


def test_a_recurrent_model_is_faithful_to_itself(tiny):
    events = events_of("fidelity", model=tiny("mamba"), cases=2, output_tokens=8, concurrency=2)
    assert result(events, "mean_kl").value < 1e-6


def test_padding_leaves_the_state_alone(tiny):
    model = load(tiny("mamba"))
    alone = calls.transcribe(model, TEXT[:4], 4)
    for step, _, logits in calls.in_a_crowd(model, TEXT[:4], alone.tokens, 2):
        assert_near(logits, alone.logits[step])


def test_a_model_that_keeps_its_state_to_itself_is_refused(tiny):
    with pytest.raises(RunError, match="does not return its cache"):
        load(tiny("recurrent_gemma", num_hidden_layers=3, lru_width=32))
