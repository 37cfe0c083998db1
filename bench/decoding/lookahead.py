"""Look-ahead decoding: sample a few short futures, and commit the first token of the likeliest.

Futures are scored at the sampling temperature, as in the method's original program. Unlike there, any of the model's
end tokens closes a future, and not only the tokenizer's.

The shortcuts save model calls and leave the choice as it is. A prefix's distribution is computed once and kept, but
every token's futures are drawn afresh: the last winner's later samples won by being likely, and would skew the draw.
"""

import math
import random
from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.engines.model import Model
from bench.engines.tree import Node
from bench.spec.errors import RunError


@dataclass(frozen=True)
class Branching:
    """With one branch, this is plain sampling."""

    branches: int
    depth: int
    temperature: float

    def cumulative(self, logits: Tensor) -> Tensor:
        """For each row, the probability of the tokens before each token, and then of all: [rows, vocab + 1]."""
        logits = logits.cpu() if logits.is_mps else logits  # which has no float64
        sums = (logits.double() / self.temperature).softmax(-1).cumsum(-1)
        if sums[:, -1].isnan().any():
            raise RunError("The model gives NaN logits. Try dtype=float32.")
        return torch.nn.functional.pad(sums / sums[:, -1:], (1, 0))

    def choose(self, node: Node, ends: Collection[int], rng: random.Random) -> Generator[list[Node], None, int]:
        """The token after `node`. Meanwhile it yields the nodes that must be read for it to go on."""
        futures = [_Future(node, [rng.random() for _ in range(self.depth)], ends) for _ in range(self.branches)]
        while True:
            for future in futures:
                future.extend()
            to_beat = max((future.best_case for future in futures if future.is_whole), default=-math.inf)
            futures = [future for future in futures if future.best_case >= to_beat]
            unfinished = [future for future in futures if not future.is_whole]
            if not unfinished or len({future.tokens[0] for future in futures}) == 1:
                return max(futures, key=lambda future: future.best_case).tokens[0]
            yield [future.node.child(future.tokens[-1]) for future in unfinished]


class _Future:
    """Its random numbers are drawn beforehand, so no shortcut can shift them."""

    def __init__(self, node: Node, uniforms: list[float], ends: Collection[int]) -> None:
        self._uniforms, self._ends = uniforms, ends
        self._log_probability = 0.0
        self.tokens: list[int] = []
        self._draw(node)

    @property
    def is_whole(self) -> bool:
        """An end token counts, and closes its future."""
        return len(self.tokens) == len(self._uniforms) or self.tokens[-1] in self._ends

    @property
    def best_case(self) -> float:
        """The mean log-probability; until it is whole, as if all tokens to come were certain."""
        return self._log_probability / len(self.tokens if self.is_whole else self._uniforms)

    def extend(self) -> None:
        """As far as the tree has been read."""
        while not self.is_whole and (child := self.node.children.get(self.tokens[-1])) and child.output is not None:
            self._draw(child)

    def _draw(self, node: Node) -> None:
        assert node.output is not None
        token = int(torch.searchsorted(node.output, self._uniforms[len(self.tokens)], right=True)) - 1
        below, up_to = node.output[token : token + 2].tolist()
        self.node = node  # that the last token was drawn from
        self.tokens.append(token)
        self._log_probability += math.log(up_to - below)


@torch.no_grad()
def look_ahead_uncached(model: Model, prompt: Sequence[int], branching: Branching, seed: int, limit: int) -> list[int]:
    """The method without shortcuts: every future whole, from one uncached call for each token.

    It spends random numbers as `Branching.choose` does, so the two give the same tokens.
    """
    rng, answer = random.Random(seed), list[int]()
    while len(answer) < limit and not model.end_tokens.intersection(answer):
        scored = []
        for _ in range(branching.branches):
            future, total = list[int](), 0.0
            for uniform in [rng.random() for _ in range(branching.depth)]:
                ids = torch.tensor([[*prompt, *answer, *future]], device=model.device)
                logits = model.module(ids, use_cache=False).logits[0, -1]
                law = (logits.cpu().double() / branching.temperature).softmax(-1)
                future.append(int((law.cumsum(0) > uniform).nonzero()[0]))
                total += math.log(law[future[-1]])
                if future[-1] in model.end_tokens:
                    break
            scored.append((total / len(future), future[0]))
        answer.append(max(scored, key=lambda each: each[0])[1])
    return answer
