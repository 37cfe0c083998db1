"""Speculative decoding: something cheap guesses, and the target checks the guesses in one call.

The target picks every token itself, as it would have without them, and a guess stands if it is that token. So greedy
output is unchanged, and sampled output keeps the target's distribution, whatever the drafter does.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from torch import Tensor

from bench.decoding.drafters import Drafter
from bench.decoding.stream import Pick, most_likely
from bench.engines.reader import Reader


@dataclass(frozen=True)
class Drafting:
    drafter: Drafter
    n_draft: int
    n_min: int


@dataclass(frozen=True)
class Round:
    """One call of the target."""

    tokens: list[int]
    guesses: list[int] = field(default_factory=list)

    @property
    def accepted(self) -> int:
        return sum(guess == token for guess, token in zip(self.guesses, self.tokens, strict=False))


def speculate(
    reader: Reader,
    prompt: Sequence[int],
    drafting: Drafting,
    end_tokens: Collection[int],
    limit: int,
    pick: Pick = most_likely,
) -> Iterator[Round]:
    """Up to `limit` tokens, or to an end token. The first round reads the prompt, and has no draft."""
    tokens = [*prompt, *pick(reader.read_rows([prompt]), [prompt])]
    yield Round(tokens[-1:])
    while tokens[-1] not in end_tokens and (room := len(prompt) + limit - len(tokens)) > 0:
        guesses = drafting.drafter.guess(tokens, min(drafting.n_draft, room - 1))
        if len(guesses) + 1 < drafting.n_min:
            guesses = []
        start, logits = len(tokens), reader.read_each([tokens[-1], *guesses])  # [1 + guesses, vocab]
        for row, guess in zip(logits, [*guesses, None], strict=True):
            tokens += pick(row[None], [tokens])
            if tokens[-1] != guess or guess in end_tokens:
                break
        reader.rewind(len(tokens) - 1)  # the newest token is read in the next round
        yield Round(tokens[start:], guesses)


def replay(reader: Reader, prompt: Sequence[int], rounds: Sequence[Round]) -> Iterator[Tensor]:
    """Each token's logits [vocab] from the same calls again, with no drafter and no roll-back.

    It takes every call from the first, since each one's rounding stays in the cache.
    """
    yield reader.read(prompt)
    for earlier, each in pairwise(rounds):
        kept = reader.length + len(each.tokens)
        yield from reader.read_each([earlier.tokens[-1], *each.guesses])[: len(each.tokens)]
        reader = reader.rebuilt(kept)
