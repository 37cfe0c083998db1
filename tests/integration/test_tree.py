"""The tree's outputs against uncached calls, on each kind of attention."""

import random

import pytest
import torch

from bench.engines.tree import CopyingTree, MaskedTree, open_tree
from tests.support.models import TOKENS, load, plain_logits

WINDOWS = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}


@pytest.mark.parametrize(
    ("kind", "options", "settings", "expected"),
    [
        ("llama", {}, {}, MaskedTree),
        ("llama", {}, {"attention": "eager"}, MaskedTree),
        ("llama", {}, {"invariant": True}, MaskedTree),
        ("llama", {"head_dim": 16}, {"invariant": True}, MaskedTree),  # whose attention reads the cache in place
        ("qwen3", {}, {}, MaskedTree),
        ("gpt2", {}, {}, MaskedTree),
        ("mistral", {"sliding_window": 5}, {}, MaskedTree),
        ("gemma2", WINDOWS, {}, MaskedTree),
        ("llama", {"sliding_window": 3}, {}, MaskedTree),  # which it ignores
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, {}, CopyingTree),
        ("bloom", {}, {}, CopyingTree),
    ],
)
def test_every_node_gets_the_logits_of_its_prefix(tiny, kind, options, settings, expected):
    model, rng = load(tiny(kind, **options), **settings), random.Random(0)
    stem = rng.choices(range(TOKENS), k=9)
    prompts = [stem + rng.choices(range(TOKENS), k=length) for length in (1, 7, 2, 12, 3, 0)] + [stem]
    tree = open_tree(model.module)
    assert type(tree) is expected
    prefixes = dict(zip(tree.start(prompts), prompts, strict=True))
    live = list(prefixes)
    for step in range(7):
        parents = rng.choices([each for node in live for each in node.subtree()], k=5)
        grown = {node.child(token := rng.randrange(TOKENS)): [*prefixes[node], token] for node in parents}
        tree.keep_only(live)
        tree.read([node for node in grown if node not in prefixes])
        prefixes |= grown
        live = [rng.choice(list(node.subtree())) for node in live[step % 2 :]]  # some move on, and some end
    for node, tokens in prefixes.items():
        if settings.get("invariant"):
            assert torch.equal(node.output, model.reader().read(tokens))
        assert torch.allclose(node.output, plain_logits(model, tokens), atol=2e-4)


@pytest.mark.parametrize(("stem_tokens", "leaves", "calls"), [(0, 3, 1), (2, 3, 1), (7, 0, 1), (8, 0, 2)])
def test_only_a_long_common_start_gets_a_call_of_its_own(tiny, stem_tokens, leaves, calls):
    model, rng, made = load(tiny("gemma2", **WINDOWS), invariant=True), random.Random(0), []
    stem = rng.choices(range(TOKENS), k=stem_tokens)
    prompts = [[*stem, n, *rng.choices(range(TOKENS), k=n % 4)] for n in range(17)]
    model.module.register_forward_hook(lambda *_: made.append(1))
    nodes = (tree := open_tree(model.module)).start(prompts, leaves=leaves)
    assert len(made) == calls
    tree.read([node.child(7) for node in nodes])
    for node, prompt in zip(nodes, prompts, strict=True):
        assert torch.equal(node.child(7).output, model.reader().read([*prompt, 7]))


def test_what_is_left_behind_leaves_the_cache(tiny):
    tree = open_tree(load(tiny()).module)
    (node,) = tree.start([[1, 2, 3]])
    for _ in range(30):
        tree.read([node.child(token) for token in range(8)])
        tree.keep_only([node := node.child(0)])
    assert tree._cache.get_seq_length() < 33 / 0.7
