"""A model and the KV cache of what it has read. Decoders see the model only through this."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from bench.engines import compat


class Reader:
    """Reads rows of equal length. Logits come back in float32, on the model's device."""

    def __init__(self, module: Any, cache: Any = None) -> None:
        self._module = module
        self._device = module.device
        self._cache = cache
        self.length = 0

    def read(self, tokens: Sequence[int]) -> Tensor:
        """Logits after the last token: [vocab]."""
        return self._forward([tokens], keep=1)[0, 0]

    def read_each(self, tokens: Sequence[int]) -> Tensor:
        """Logits after every token, from one call: [tokens, vocab]."""
        return self._forward([tokens], keep=len(tokens))[0]

    def read_rows(self, rows: Sequence[Sequence[int]]) -> Tensor:
        """Logits after the last token of every row: [rows, vocab]."""
        return self._forward(rows, keep=1)[:, 0]

    def rewind(self, length: int) -> None:
        """Forget all but the first `length` tokens. Needs a rewindable reader."""
        if length < self.length:
            self._cache.crop(length - self.length)
            self.length = length

    def cache_bytes(self) -> int | None:
        """None for a cache of another build than transformers' own."""
        held = [value for layer in getattr(self._cache, "layers", ()) for value in vars(layer).values()]
        return sum(value.nbytes for value in held if isinstance(value, Tensor)) or None

    def reset(self) -> None:
        self._cache, self.length = None, 0

    @torch.no_grad()
    def fork(self, rows: Sequence[int] | None = None) -> "Reader":
        """An independent copy, of the given rows if any; a row may be given many times."""
        twin = copy.copy(self)
        twin._cache = copy.deepcopy(self._cache)
        if rows is not None:
            twin._cache.reorder_cache(torch.tensor(rows, device=self._device))
        return twin

    @torch.no_grad()
    def _forward(self, rows: Sequence[Sequence[int]], keep: int) -> Tensor:
        ids = torch.tensor(rows, device=self._device)
        output, self._cache = compat.forward(self._module, self._cache, input_ids=ids, logits_to_keep=keep)
        self.length += ids.shape[1]
        logits: Tensor = output.logits[:, -keep:]
        return logits.float()
