"""The look-ahead decoder against a plain version of its method."""

import math
from collections import Counter
from functools import cache
from itertools import product

import pytest
from scipy.stats import chisquare

from bench.decoding.answers import stream, write
from bench.decoding.lookahead import Branching, look_ahead_uncached
from tests.support.models import load, plain_greedy, plain_logits

PROMPTS = [[5, 90, 17, 300, 41], [5, 90, 8], [77] * 12]


def written(*arguments):
    *_, last = write(*arguments)
    return last


SEEDS = [[0, 1], [2], [3]]


@pytest.fixture(
    scope="module",
    params=[("llama", {}), ("llama", {"eos_token_id": list(range(0, 400, 5))}), ("bloom", {})],
    ids=["llama", "many end tokens", "bloom"],
)
def model(tiny, request):
    kind, options = request.param
    return load(tiny(kind, **options))


@pytest.fixture(scope="module", params=[Branching(4, 4, 0.3), Branching(3, 1, 1.0), Branching(1, 3, 0.7)], ids=str)
def batch(model, request):
    """A branching, and what the model writes with it for all prompts at once."""
    return request.param, written(model, PROMPTS, SEEDS, request.param, 7)


def test_the_shortcuts_change_no_token(model, batch):
    branching, together = batch
    for prompt, own, each in zip(PROMPTS, SEEDS, together, strict=True):
        assert each.answers == [look_ahead_uncached(model, prompt, branching, seed, 7) for seed in own]


def test_a_prompt_has_the_same_answers_at_the_same_cost_in_a_batch(model, batch):
    branching, together = batch
    for prompt, own, each in zip(PROMPTS, SEEDS, together, strict=True):
        assert [each] == written(model, [prompt], [own], branching, 7)


def test_a_streamed_answer_equals_the_written_one(model, batch):
    branching, together = batch
    assert list(stream(model, PROMPTS[1], branching, 2, 7)) == together[1].answers[0]


def test_three_tokens_follow_the_exact_joint_law(tiny):
    """Over three tokens, one of which ends the text, every set of futures can be listed with its probability."""
    model, prompt, words = load(tiny(initializer_range=0.12)), PROMPTS[0], (0, 5, 9)
    model.module.lm_head.register_forward_hook(lambda _, __, logits: logits + _only(words, logits))
    branching = Branching(2, 3, 0.7)

    @cache
    def law(text):
        return (plain_logits(model, [*prompt, *text]).double() / branching.temperature).softmax(-1).tolist()

    def continuations(text, length, step):
        """Up to `length` more tokens, with their probability."""
        if not length or text[-1:] == (0,):
            return {(): 1.0}
        onwards = {word: continuations((*text, word), length - 1, step) for word in words}
        return {(word, *rest): step(text)[word] * p for word in words for rest, p in onwards[word].items()}

    @cache
    def committed(text):
        futures, chances = continuations(text, branching.depth, law), Counter()
        for drawn in product(futures, repeat=branching.branches):
            winner = max(drawn, key=lambda future: math.log(futures[future]) / len(future))
            chances[winner[0]] += math.prod(futures[future] for future in drawn)
        return chances

    draws = 6000
    counts = Counter(map(tuple, written(model, [prompt], [range(draws)], branching, 3)[0].answers))

    def fit(step):
        expected = continuations((), 3, step)
        return chisquare([counts[text] for text in expected], [draws * p for p in expected.values()]).pvalue

    assert fit(committed) > 0.01
    assert fit(law) < 1e-9  # so the test can tell it from plain sampling


def _only(words, logits):
    bias = logits.new_full(logits.shape[-1:], -math.inf)
    bias[list(words)] = 0
    return bias


@pytest.fixture(scope="module")
def unbranched(tiny):
    """A model, and what it writes for all prompts without branching."""
    model = load(tiny())
    return model, written(model, PROMPTS, [[0]] * 3, None, 12)


def test_without_branching_it_is_greedy(unbranched):
    model, greedy = unbranched
    assert [each.answers for each in greedy] == [[plain_greedy(model, p, 12, model.end_tokens)] for p in PROMPTS]


def test_without_branching_each_token_after_the_first_costs_one_pass(unbranched):
    _, greedy = unbranched
    assert [(each.passes, each.calls) for each in greedy] == [(len(each.answers[0]) - 1,) * 2 for each in greedy]


def test_at_no_temperature_branching_changes_neither_answers_nor_cost(unbranched):
    model, greedy = unbranched
    assert written(model, PROMPTS, [[0]] * 3, Branching(4, 4, 1e-4), 12) == greedy
