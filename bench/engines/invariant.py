"""Makes a stock model's logits independent of how many tokens, or which other sequences, share a call.

Kernels choose the order of their sums by the shapes that they are given. So every product sees one shape, a tile of a
few rows; norms and activations see one token; and attention sees one query with exactly the keys that it may read.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, cast

import torch
import transformers
from torch import Tensor, nn
from transformers.masking_utils import eager_mask
from transformers.pytorch_utils import Conv1D

from bench.engines.invariant_attention import query_by_query

TILE = 4  # reading the weights is what takes the time, so four rows cost little more than one
ATTENTION = "invariant"


class Invariance:
    """Changes the module in place."""

    def __init__(self, module: Any) -> None:
        self._module, self._stock_attention, self._is_on = module, module.config._attn_implementation, True
        self._name = f"{ATTENTION}_{self._stock_attention}"
        transformers.AttentionInterface.register(self._name, partial(query_by_query, self._stock_attention))
        transformers.AttentionMaskInterface.register(self._name, eager_mask)  # which is never left out
        for layer in module.modules():
            if replacement := _invariant_forward(layer):
                layer.forward = partial(self._forward, layer.forward, replacement)
        module.set_attn_implementation(self._name)

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """The stock model for a while, to measure what this costs."""
        self._is_on, self._module.config._attn_implementation = False, self._stock_attention
        try:
            yield
        finally:
            self._is_on, self._module.config._attn_implementation = True, self._name

    def _forward(self, stock: Callable[..., Tensor], ours: Callable[..., Tensor], *inputs: Any, **more: Any) -> Tensor:
        return ours(*inputs) if self._is_on and len(inputs) == 1 and not more else stock(*inputs, **more)


def _invariant_forward(layer: nn.Module) -> Callable[[Tensor], Tensor] | None:
    kind, stock = type(layer), layer.forward
    if hasattr(layer, "invariant_forward"):  # a tuned one
        return cast(Callable[[Tensor], Tensor], layer.invariant_forward)
    if kind is nn.Linear and layer.weight.device.type == "cpu" and layer.weight.dtype == torch.float32:
        return partial(_in_tiles, partial(_weight_first, layer))
    if isinstance(layer, nn.Linear | Conv1D):
        return partial(_in_tiles, stock)
    if kind.__name__.endswith("Norm") or "activation" in kind.__module__:
        return partial(_token_by_token, stock)
    return None


def _weight_first(layer: Any, rows: Tensor) -> Tensor:
    """On a CPU this order is twice as fast for a few rows as the stock one."""
    product: Tensor = (layer.weight @ rows.T).T
    return product if layer.bias is None else product + layer.bias


def _in_tiles(product: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    rows = inputs.reshape(-1, inputs.shape[-1])
    padded = nn.functional.pad(rows, (0, 0, 0, -len(rows) % TILE))
    outputs = torch.cat([product(tile) for tile in padded.split(TILE)]) if len(rows) > TILE else product(padded)
    return outputs[: len(rows)].contiguous().view(*inputs.shape[:-1], -1)


def _token_by_token(function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
    """Vectorised code and its scalar tail round differently, and a tensor's size decides which an element meets."""
    if inputs.ndim != 3 or inputs.shape[:2] == (1, 1):  # else [rows, tokens, width]
        return function(inputs)
    outputs = [function(token) for token in inputs.reshape(-1, 1, inputs.shape[-1]).split(1)]
    return torch.cat(outputs).view(*inputs.shape[:2], -1)
