"""A model and the KV cache of what it has read."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.engines import compat
from bench.engines.padding import Padding


class Reader:
    """Reads rows of equal length, except in its first call. Logits come back in float32, on the model's device.

    With `stepwise`, the model gets one token a call once its cache is filled, however many are read.
    """

    def __init__(self, module: Any, cache: Any = None, *, stepwise: bool = False) -> None:
        self._module, self._is_stepwise = module, stepwise
        self._device = module.device
        self._cache = cache
        self._padding: Padding | None = None
        self.length = 0  # with any padding

    def read(self, tokens: Sequence[int]) -> Tensor:
        """Logits after the last token: [vocab]."""
        return self._forward([tokens], keep=1)[0, 0]

    def read_each(self, tokens: Sequence[int]) -> Tensor:
        """Logits after every token: [tokens, vocab]."""
        return self._forward([tokens], keep=len(tokens))[0]

    def read_rows(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Logits after the last token of every row: [rows, vocab]."""
        if not self.length and len(set(map(len, rows))) > 1:
            self._padding, rows = Padding.of(rows, rows[0][0], self._device)  # masked, so any token will do
        return self._forward(rows, keep=1)[:, 0]

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens. Needs a rewindable reader."""
        if length < self.length:
            self._cache.crop(length - self.length)
            self.length = length

    def rebuilt(self, length: int) -> "Reader":
        """What `rewind` should leave, by other means: a new reader whose cache is filled from this one's start."""
        twin = Reader(self._module, compat.copy_of_start(self._cache, length))
        twin.length = length
        return twin

    def cache_bytes(self) -> int | None:
        """None for a cache of another build than transformers' own."""
        held = [value for layer in getattr(self._cache, "layers", ()) for value in vars(layer).values()]
        return sum(value.nbytes for value in held if isinstance(value, Tensor)) or None

    def reset(self) -> None:
        self._cache, self._padding, self.length = None, None, 0

    def fork(self) -> "Reader":
        """An independent copy."""
        twin = copy.copy(self)
        twin._cache = compat.copied(self._cache)
        return twin

    @torch.no_grad()
    def _forward(self, rows: Sequence[Sequence[int]], keep: int) -> Tensor:
        if self._is_stepwise and self.length and len(rows[0]) > 1:
            steps = [self._forward([[token] for token in column], keep=1) for column in zip(*rows, strict=True)]
            return torch.cat(steps[-keep:], dim=1)
        ids = torch.tensor(rows, device=self._device)
        padding = self._padding.arguments(self.length, ids.shape[1]) if self._padding else {}
        logits, self._cache = compat.forward(self._module, self._cache, input_ids=ids, logits_to_keep=keep, **padding)
        self.length += ids.shape[1]
        return logits[:, -keep:].float()
