"""Writes answers to several prompts at once, on one tree: greedily, by sampling, or by looking ahead."""

import random
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

from bench.decoding.lookahead import Branching
from bench.engines.model import Model
from bench.engines.tree import Node, open_tree


@dataclass
class Written:
    """One prompt's answers, and what they cost after the prompt. Neither depends on the other prompts."""

    answers: list[list[int]] = field(default_factory=list)
    passes: int = 0  # tokens that went through the model
    calls: int = 0  # that it took part in, one after another


def write(
    model: Model,
    prompts: Sequence[Sequence[int]],
    seeds: Sequence[Sequence[int]],
    branching: Branching | None,
    limit: int,
) -> Iterator[list[Written]]:
    """An answer for each of each prompt's seeds; greedy without `branching`. Yields the state after every call.

    A prompt's answers share a row of the cache, so the time for many long ones grows faster than their passes.
    """
    # The greedy tokens go to the host together, or each would wait for the GPU by itself.
    tree = open_tree(model.module, branching.cumulative if branching else lambda logits: logits.argmax(-1).cpu())
    written = [Written([[] for _ in each]) for each in seeds]
    writers = [
        [_Writer(model, root, answer, branching, seed, limit) for answer, seed in zip(each.answers, own, strict=True)]
        for root, each, own in zip(tree.start(prompts, max(map(len, seeds))), written, seeds, strict=True)
    ]
    while True:
        unread: list[Node] = []
        for each, group in zip(written, writers, strict=True):
            wanted = dict.fromkeys(node for writer in group for node in next(writer.steps, ()))
            each.passes += len(wanted)
            each.calls += bool(wanted)
            unread += wanted
        yield written
        if not unread:
            return
        tree.keep_only([writer.node for group in writers for writer in group if writer.node])
        tree.read(unread)


def stream(model: Model, prompt: Sequence[int], branching: Branching, seed: int, limit: int) -> Iterator[int]:
    """One answer's tokens, as they are chosen."""
    given = 0
    for (written,) in write(model, [prompt], [[seed]], branching, limit):
        yield from written.answers[0][given:]
        given = len(written.answers[0])


class _Writer:
    """Fills in one answer, from random numbers of its own. `steps` yields the nodes that it needs to have read."""

    def __init__(
        self, model: Model, root: Node, answer: list[int], branching: Branching | None, seed: int, limit: int
    ) -> None:
        self.node: Node | None = root  # the last one read on its way
        self.steps = self._write(model.end_tokens, answer, branching, random.Random(seed), limit)

    def _write(
        self, ends: frozenset[int], answer: list[int], branching: Branching | None, rng: random.Random, limit: int
    ) -> Generator[list[Node], None, None]:
        while (node := self.node) and node.output is not None:
            answer.append((yield from branching.choose(node, ends, rng)) if branching else int(node.output))
            if answer[-1] in ends or len(answer) == limit:
                self.node = None
                return
            if node.child(answer[-1]).output is None:
                yield [node.child(answer[-1])]
            self.node = node.child(answer[-1])
