"""Look-ahead decoding: sample a few short futures, and commit the first token of the likeliest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.engines.model import Model
from bench.engines.reader import Reader


@dataclass(frozen=True)
class Branching:
    branches: int
    depth: int
    temperature: float


def look_ahead(model: Model, prompt: Sequence[int], branching: Branching, seed: int) -> Iterator[int]:
    """Yields tokens without end."""
    generator = torch.Generator(model.device).manual_seed(seed)
    ends = torch.tensor(sorted(model.end_tokens), dtype=torch.long, device=model.device)
    reader = model.reader()
    logits = reader.read(prompt)
    while True:
        firsts, scores = _draw(logits.expand(branching.branches, -1), branching.temperature, generator)
        candidates: list[int] = firsts.tolist()
        if branching.depth == 1 or len(set(candidates)) == 1:  # no roll-out could change the choice
            token = candidates[int(scores.argmax())]
            yield token
            logits = reader.read([token])
            continue
        branches = reader.fork([0] * branching.branches)
        seconds = branches.read_rows([[token] for token in candidates])
        totals, lengths = _roll_out(branches.fork(), seconds, ~torch.isin(firsts, ends), ends, branching, generator)
        winner = int(((scores + totals) / (1 + lengths)).argmax())
        yield candidates[winner]
        # The winner's cache and logits hold for the next step. Its later samples do not: they won by being
        # likely, so keeping them would skew the next draw.
        reader, logits = branches.fork([winner]), seconds[winner]


def _roll_out(
    reader: Reader,
    logits: Tensor,
    alive: Tensor,
    ends: Tensor,
    branching: Branching,
    generator: torch.Generator,
) -> tuple[Tensor, Tensor]:
    """Each branch's summed log-probability and its number of tokens, after its first: both [branches]."""
    totals, lengths = torch.zeros_like(alive, dtype=torch.float), torch.zeros_like(alive, dtype=torch.float)
    for remaining in reversed(range(branching.depth - 1)):
        tokens, scores = _draw(logits, branching.temperature, generator)
        totals += torch.where(alive, scores, 0)
        lengths += alive
        alive = alive & ~torch.isin(tokens, ends)  # an end token counts, and closes its branch
        if not remaining or not alive.any():
            break
        logits = reader.read_rows(tokens[:, None].tolist())
    return totals, lengths


def _draw(logits: Tensor, temperature: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A token for each row, and its log-probability at that temperature."""
    log_probabilities = (logits / temperature).log_softmax(-1)
    tokens = torch.multinomial(log_probabilities.exp(), 1, generator=generator)
    return tokens[:, 0], log_probabilities.gather(1, tokens)[:, 0]
