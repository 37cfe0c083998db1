"""Reads token sequences that share their starts, each prefix once."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bench.engines import compat, packing

MIN_SAVED_TOKENS = 32  # for the prompts' common start to be worth a call of its own, and not a place in every row
MAX_DEAD_SHARE = 0.3  # of the cache, before it is compacted

# From the logits or hidden states of some nodes [nodes, width] to what each keeps [nodes, …].
Finish = Callable[[Tensor], Tensor]


@dataclass(eq=False)
class Node:
    """A prefix: its parent's, and then `tokens`."""

    tokens: Sequence[int]
    parent: "Node | None"  # only until it is read, so that whatever a search has left behind is freed
    row: int = 0
    children: dict[int, "Node"] = field(default_factory=dict)
    output: Tensor | None = None  # after its last token, once it is read
    past: Any = None  # how its tree finds its keys and values

    def child(self, token: int) -> "Node":
        if token not in self.children:
            self.children[token] = Node((token,), self)
        return self.children[token]

    def subtree(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child.subtree()


def outputs_of(nodes: Sequence[Node]) -> Tensor:
    outputs = [node.output for node in nodes if node.output is not None]
    assert len(outputs) == len(nodes), "they have been read"
    return torch.stack(outputs)


class Tree(ABC):
    """`module` is a causal language model, which gives logits, or its body, which gives hidden states."""

    def __init__(self, module: Any, finish: Finish) -> None:
        self._module, self._finish = module, finish

    @abstractmethod
    def start(self, prompts: Sequence[Sequence[int]], answers: int = 1, *, leaves: int = 0) -> list[Node]:
        """A node for each prompt, read. Call it once.

        Each will have `answers` long continuations or else, if that is given, `leaves` of one token.
        """

    @abstractmethod
    def read(self, nodes: Sequence[Node]) -> None:
        """Give each its output. They are distinct, and their parents have been read."""

    def keep_only(self, nodes: Sequence[Node]) -> None:  # noqa: B027
        """Nothing will be continued but these and their descendants."""

    def _call(self, cache: Any, keep: int, **inputs: Any) -> tuple[Tensor, Any]:
        """The outputs at the last `keep` places of each row, and the cache."""
        output, cache = compat.forward(self._module, cache, logits_to_keep=keep, **inputs)
        return output[:, -keep:], cache


def open_tree(module: Any, finish: Finish = lambda outputs: outputs) -> Tree:
    return (MaskedTree if compat.takes_any_mask(module) else CopyingTree)(module, finish)


class CopyingTree(Tree):
    """Every node has a copy of the cache, and a call of its own. It suits any model."""

    def start(self, prompts: Sequence[Sequence[int]], answers: int = 1, *, leaves: int = 0) -> list[Node]:
        nodes = [Node(prompt, None) for prompt in prompts]
        self.read(nodes)
        return nodes

    @torch.no_grad()
    def read(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            ids = torch.tensor([list(node.tokens)], device=self._module.device)
            outputs, node.past = self._call(node.parent and copy.deepcopy(node.parent.past), 1, input_ids=ids)
            node.output, node.parent = self._finish(outputs[0])[0], None


class MaskedTree(Tree):
    """All nodes go into one cache, in one call, and a mask lets each see just its ancestors. Nothing is copied.

    A node's `past` is the cache's slots that hold its prefix, in its row.
    """

    def __init__(self, module: Any, finish: Finish) -> None:
        super().__init__(module, finish)
        self._cache, self._rows, self._length = compat.rewindable_cache(), 1, 0

    def start(self, prompts: Sequence[Sequence[int]], answers: int = 1, *, leaves: int = 0) -> list[Node]:
        common = os.path.commonprefix([list(prompt[:-1]) for prompt in prompts]) if prompts[1:] else ()  # noqa: RUF071
        lengths, device = [len(prompt) - len(common) for prompt in prompts], self._module.device
        if leaves and device.type == "cpu":  # on a GPU, longer rows would outgrow the calls that are replayed as graphs
            rows = packing.cheapest(lengths, leaves, len(common))
        else:
            rows = packing.short(lengths, answers)
        stem = Node(common, None, past=np.arange(len(common)))
        if has_own_call := len(common) * (len(rows) - 1) >= MIN_SAVED_TOKENS:
            self._read([stem])
            self._cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long, device=device))
        row_of = {index: row for row, members in enumerate(rows) for index in members}
        nodes = [Node(prompt[len(common) :], stem, row_of[index]) for index, prompt in enumerate(prompts)]
        self._rows = len(rows)
        self._read(nodes, () if has_own_call else common)
        return nodes

    def read(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            node.row = node.parent.row if node.parent else 0
        self._read(nodes)

    @torch.no_grad()
    def _read(self, nodes: Sequence[Node], stem: Sequence[int] = ()) -> None:
        """In the first call, `stem` may fill the first slots of every row."""
        rows: list[list[Node]] = [[] for _ in range(self._rows)]
        for node in nodes:
            rows[node.row].append(node)
        ids, positions, ends = self._lay_out(rows, stem)
        stems = [Node(stem, None, row, past=np.arange(len(stem))) for row in range(self._rows)] if stem else []
        keep, device = max(map(len, rows)), self._module.device
        outputs, self._cache = self._call(
            self._cache,
            keep,
            input_ids=torch.from_numpy(ids).to(device),
            position_ids=torch.from_numpy(positions).to(device),
            attention_mask=compat.masks(self._module, partial(self._mask, [*stems, *nodes], ids.shape[1])),
        )
        self._length += ids.shape[1]
        finished = self._finish(outputs[[node.row for node in nodes], [ends[node] for node in nodes]])
        for node, output in zip(nodes, finished, strict=True):
            node.output, node.parent = output, None

    def _lay_out(
        self, rows: list[list[Node]], stem: Sequence[int]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], dict[Node, int]]:
        """Gives each node its slots. Returns tokens and positions [rows, width], and where each node ends.

        The nodes' last tokens go at the end of their row, so that only those places need the output layer.
        """
        width = len(stem) + max(sum(len(node.tokens) for node in row) for row in rows)
        ids, positions = np.zeros((2, len(rows), width), np.int64)
        ids[:, : len(stem)], positions[:, : len(stem)] = stem, range(len(stem))
        ends = {}
        for index, row in enumerate(rows):
            free = len(stem)
            for end, node in enumerate(row, -len(row)):
                columns = np.append(np.arange(free, free := free + len(node.tokens) - 1), width + end)
                before = node.parent.past if node.parent else np.arange(0)
                node.past, ends[node] = np.concatenate([before, self._length + columns]), end
                ids[index, columns], positions[index, columns] = node.tokens, np.arange(len(before), len(node.past))
        return ids, positions, ends

    def _mask(self, nodes: Sequence[Node], width: int, window: int | None) -> Tensor:
        """To add to the attention scores: [rows, 1, width, slots]. Padding sees itself alone."""
        sees = np.tile(np.eye(width, self._length + width, self._length, dtype=bool), (self._rows, 1, 1))
        for node in nodes:
            for stop in range(len(node.past) - len(node.tokens) + 1, len(node.past) + 1):
                slots = node.past[max(0, stop - (window or stop)) : stop]
                sees[node.row, slots[-1] - self._length, slots] = True
        hidden, dtype = torch.from_numpy(~sees[:, None]).to(self._module.device), self._module.dtype
        return torch.zeros_like(hidden, dtype=dtype).masked_fill(hidden, torch.finfo(dtype).min)

    @torch.no_grad()
    def keep_only(self, nodes: Sequence[Node]) -> None:
        live = {each for node in nodes for each in node.subtree() if each.output is not None}
        is_live = np.zeros((self._rows, self._length), bool)
        for node in live:
            is_live[node.row, node.past] = True
        rows, length = np.flatnonzero(is_live.any(1)), int(is_live.sum(1).max())
        if len(rows) == self._rows and length > (1 - MAX_DEAD_SHARE) * self._length:
            return
        slots = np.argsort(~is_live[rows], axis=1, kind="stable")[:, :length]  # the live ones first, in their order
        compat.gather(self._cache, torch.from_numpy(rows), torch.from_numpy(slots))
        moved_to = is_live.cumsum(1) - 1
        for node in live:
            node.row, node.past = int(np.searchsorted(rows, node.row)), moved_to[node.row, node.past]
        self._rows, self._length = len(rows), length
