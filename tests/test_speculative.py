import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.decoding.speculative import Drafting, require_same_tokenizer, speculate
from bench.spec.errors import RunError
from tests.models import TOKENS, load, plain_greedy, plain_logits, tokenizer

PROMPT = [5, 90, 17, 300, 41]


@pytest.fixture(scope="module")
def pair(tiny):
    return load(tiny()), load(tiny(noise=0.02))


def tokens_of(rounds):
    return [token for each in rounds for token in each.tokens]


def plain_rounds(target, draft, prompt, drafting, limit):
    """Each round's drafted and accepted counts, from the target's plain output and uncached drafts."""
    output = plain_greedy(target, prompt, limit, target.end_tokens)
    done, rounds = 1, [(0, 0)]
    while done < len(output):
        guesses = []
        while len(guesses) < min(drafting.n_draft, limit - done - 1) and not set(guesses) & target.end_tokens:
            probabilities = plain_logits(draft, prompt + output[:done] + guesses).softmax(-1)
            if probabilities.max() / probabilities.topk(10).values.sum() < drafting.p_min:
                break
            guesses.append(int(probabilities.argmax()))
        guesses = guesses if len(guesses) + 1 >= drafting.n_min else []
        accepted = max(n for n in range(len(guesses) + 1) if guesses[:n] == output[done : done + n])
        rounds.append((len(guesses), accepted))
        done += accepted + 1
    return output, rounds


@settings(max_examples=30)
@given(
    prompt=st.lists(st.integers(2, TOKENS - 1), min_size=1, max_size=6),
    drafting=st.builds(Drafting, st.integers(1, 6), st.integers(0, 4), st.sampled_from([0, 0.2, 0.3, 0.75])),
    limit=st.integers(1, 20),
)
def test_output_and_counts_equal_an_uncached_loop(pair, prompt, drafting, limit):
    rounds = list(speculate(*pair, prompt, drafting, limit))
    counts = [(each.drafted, each.accepted) for each in rounds]
    assert (tokens_of(rounds), counts) == plain_rounds(*pair, prompt, drafting, limit)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("llama", {}), ("gpt2", {}), ("mistral", {"sliding_window": 4}), ("gemma2", {"sliding_window": 4})],
)
def test_rejected_drafts_leave_nothing_in_the_cache(tiny, kind, options):
    target, draft = load(tiny(kind, **options)), load(tiny(kind, noise=0.05, **options))
    rounds = list(speculate(target, draft, PROMPT, Drafting(4, 0, 0), 40))
    assert tokens_of(rounds) == plain_greedy(target, PROMPT, 40, target.end_tokens)
    assert 0 < sum(each.accepted for each in rounds) < sum(each.drafted for each in rounds)


def test_an_end_token_inside_a_draft_ends_the_output(tiny):
    output = plain_greedy(load(tiny()), PROMPT, 4)
    model = load(tiny(eos_token_id=output[-1]))
    assert tokens_of(speculate(model, model, PROMPT, Drafting(8, 0, 0), 30)) == output


@pytest.mark.parametrize("rows", [(TOKENS, 2 * TOKENS), (2 * TOKENS, TOKENS)])
def test_either_vocabulary_may_be_padded(tiny, rows):
    target, draft = (load(tiny(vocab_size=size)) for size in rows)
    require_same_tokenizer(target, draft)
    rounds = speculate(target, draft, PROMPT, Drafting(3, 0, 0), 20)
    assert tokens_of(rounds) == plain_greedy(target, PROMPT, 20, target.end_tokens)


def test_another_tokenizer_is_refused(tiny):
    other = load(tiny(words=tokenizer(texts=["quite different words, zzz qqq " * 9])))
    with pytest.raises(RunError, match="tokenizers differ"):
        require_same_tokenizer(load(tiny()), other)


def test_a_recurrent_state_is_refused(tiny):
    model = load(tiny("lfm2", layer_types=["conv", "full_attention"]))
    with pytest.raises(RunError, match="cannot be rolled back"):
        next(speculate(model, model, PROMPT, Drafting(3, 0, 0), 5))
