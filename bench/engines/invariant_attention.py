"""Attention for `invariant=true`: the kernel gets one query at a time, with exactly the keys that it may read."""

import sys
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

ALIGNMENT = 64  # bytes, of a new tensor on the CPU
BEYOND_SDPA = ("position_bias", "softcap", "s_aux")  # arguments that are left to transformers' own function


def query_by_query(
    stock: str, layer: Any, queries: Tensor, keys: Tensor, values: Tensor, attention_mask: Tensor, **more: Any
) -> tuple[Tensor, None]:
    """Takes [rows, heads, tokens, width], and gives [rows, tokens, heads, width]."""
    is_plain = stock == "sdpa" and all(more.get(name) is None for name in BEYOND_SDPA)
    if is_plain and keys.shape == values.shape and _is_aligned(keys) and _is_aligned(values):
        return _in_place(queries, keys, values, attention_mask, more.get("scaling")), None
    if stock == "eager":
        attend = sys.modules[type(layer).__module__].eager_attention_forward
    else:
        attend = transformers.AttentionInterface()[stock]
    return _on_copies(partial(attend, layer, **more), queries, keys, values, attention_mask), None


def _on_copies(attend: Callable[..., Any], queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """It suits any kernel, since a copy has the same strides and alignment in every call."""
    outputs: list[Tensor] = []
    for row, each_token in enumerate(_readable(mask, len(queries))):
        for token, slots in enumerate(each_token):
            query = queries[row : row + 1, :, token : token + 1].contiguous()
            read = (each[row : row + 1].index_select(2, slots) for each in (keys, values))
            outputs.append(attend(query, *read, None)[0])
    return torch.cat(outputs).view(len(queries), -1, *outputs[0].shape[2:])


def _is_aligned(cached: Tensor) -> bool:
    """Whether a run of its slots looks to the CPU's kernel as a copy would. Sums may go by strides and addresses."""
    width = int(cached.shape[3])
    is_dense = cached.is_cpu and cached.stride()[2:] == (width, 1)
    return is_dense and width * cached.itemsize % ALIGNMENT == cached.data_ptr() % ALIGNMENT == 0


def _in_place(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Reads the cache where it lies. The heads that share keys go to the kernel as the rows of one query."""
    rows, heads, tokens, width = map(int, queries.shape)
    shape = (1, int(keys.shape[1]), -1, width)
    if rows == tokens == 1:  # a trace goes this way, and must hold for any number of keys
        slots = _readable(mask, 1)[0][0]
        is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        select = torch.jit.script(_select) if is_traced else _select  # a script keeps its branch
        output = scaled_dot_product_attention(
            queries.reshape(shape), select(keys, slots), select(values, slots), scale=scale
        )
        return output.reshape(1, 1, heads, width)
    outputs, grouped = [], queries.transpose(1, 2).contiguous().view(rows, tokens, *shape)
    for row, each_token in enumerate(_runs(mask, rows)):
        own_keys, own_values = keys[row : row + 1], values[row : row + 1]
        for query, run in zip(grouped[row].unbind(), each_token, strict=True):
            if isinstance(run, Tensor):
                read = own_keys.index_select(2, run), own_values.index_select(2, run)
            else:
                read = own_keys.narrow(2, *run), own_values.narrow(2, *run)
            outputs.append(scaled_dot_product_attention(query, *read, scale=scale))
    return torch.cat(outputs).reshape(rows, tokens, heads, width)


def _select(cached: Tensor, slots: Tensor) -> Tensor:
    return cached if slots.size(0) == cached.size(2) else cached.index_select(2, slots)


@lru_cache(maxsize=2)  # a call's layers share a mask or two, and a tensor is hashed by its identity
def _readable(mask: Tensor, rows: int) -> list[list[Tensor]]:
    """For each row and token, the slots that it may read."""
    readable = (mask[:, 0] == 0).expand(rows, -1, -1).cpu().clone()
    readable[..., 0] |= ~readable.any(-1)  # padding may read nothing, and attention needs a key
    return [[each.nonzero()[:, 0].to(mask.device) for each in row] for row in readable]


@lru_cache(maxsize=2)
def _runs(mask: Tensor, rows: int) -> list[list[tuple[int, int] | Tensor]]:
    """The same as a start and a length, unless the slots have gaps, as a tree's do."""
    return [
        [(int(slots[0]), len(slots)) if slots[-1] - slots[0] < len(slots) else slots for slots in row]
        for row in _readable(mask, rows)
    ]
