"""`tuned=true`: the stock model's own forward, with less in its way. It changes the module in place.

On the CPU, linear layers read float16 weights and sum in float32, and a step is a trace, which runs without Python.
On CUDA, a step is a CUDA graph. On both, a step writes into a static cache.
"""

import os
import warnings
import weakref
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any
from unittest import mock

import torch
import transformers
from torch import Tensor, nn
from torch.jit._fuser import optimized_execution
from transformers.pytorch_utils import Conv1D

from bench.engines import compat
from bench.spec.errors import RunError

MAX_STEP = 128  # tokens a row. In a longer call, as in the first, Python is a small part of the time.
MIN_CAPACITY = 64
MAX_GRAPHS = 1024
SIBLINGS = (("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj"), ("query", "key", "value"))  # one input each
# fbgemm cuts a call's rows into groups, and sums a group of one or two in other orders than any larger one.
TILE, MOST_ROWS = 3, 120

Step = Callable[..., Tensor]  # of ids, positions, slots, the places whose outputs are wanted, the cache, and masks


def pack(module: Any) -> None:
    """Every linear layer gets torch's float16 kernel, and those with one input share a call."""
    kept = {id(each.weight) for each in module.modules() if isinstance(each, nn.Embedding)}
    head, done = module.get_output_embeddings(), set()
    for parent in list(module.modules()):
        own = {name: each for name, each in parent.named_children() if type(each) in (nn.Linear, Conv1D)}
        groups = [[own.pop(name) for name in names] for names in SIBLINGS if own.keys() >= set(names)]
        for layers in (*groups, *([each] for each in own.values())):
            if layers[0] not in done:
                _Product(layers)
            done.update(layers)
    for layer in module.modules():  # on the CPU these sum each row by itself, which the trial of invariance confirms
        if type(layer).__name__.endswith(("RMSNorm", "LayerNorm")):
            layer.invariant_forward = layer.forward
    for layer in done - {head}:  # a retriever reads the head's rows
        if id(layer.weight) not in kept:  # NaN, so that a model which reads them directly fails its trial
            layer.weight.data = torch.tensor(torch.nan).expand_as(layer.weight)


class _Product:
    def __init__(self, layers: Sequence[Any]) -> None:
        weights = [each.weight.detach().T if type(each) is Conv1D else each.weight.detach() for each in layers]
        biases = [
            torch.zeros(len(w)) if each.bias is None else each.bias for each, w in zip(layers, weights, strict=True)
        ]
        weight, has_bias = torch.cat(weights), any(each.bias is not None for each in layers)
        self._first, self._sizes = layers[0], [len(each) for each in weights]
        # On a module, where a trace looks for it.
        self._first.packed = torch.ops.quantized.linear_prepack_fp16(weight, torch.cat(biases) if has_bias else None)
        self._last: tuple[Tensor | None, Sequence[Tensor]] = None, ()
        for index, layer in enumerate(layers):
            layer.forward = partial(self._part, index, self._whole)
            layer.invariant_forward = partial(self._part, index, self._in_order)
            layer.saved_bytes = 2 * layer.weight.numel()

    def _part(self, index: int, product: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        if len(self._sizes) == 1:
            return product(inputs)
        parts = self._last[1] if self._last[0] is inputs else product(inputs).split(self._sizes, -1)
        self._last = (inputs, parts) if index + 1 < len(parts) else (None, ())
        return parts[index].contiguous()

    def _whole(self, inputs: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16.default(inputs, self._first.packed)  # type: ignore[no-any-return]

    def _in_order(self, inputs: Tensor) -> Tensor:
        """Each row's sums in one order, however many rows there are."""
        counts = _invariant_row_counts()
        if inputs.shape[:-1] == (1, 1):
            return self._whole(torch.cat([inputs] * counts[0]))[:1]
        parts = []
        for rows in inputs.reshape(-1, inputs.shape[-1]).split(counts[-1]):
            missing = counts[bisect_left(counts, len(rows))] - len(rows)
            parts.append(self._whole(nn.functional.pad(rows, (0, 0, 0, missing)) if missing else rows)[: len(rows)])
        return (torch.cat(parts) if parts[1:] else parts[0]).view(*inputs.shape[:-1], -1)


@lru_cache(maxsize=1)
def _invariant_row_counts() -> list[int]:
    """The sizes of call in which, on this CPU, the float16 kernel gives each row the bits that it gets in a tile.

    The groups depend on the number of rows alone, so a small matrix will do. This one spans several of the kernel's
    blocks each way, and ends in a partial one.
    """
    generator = torch.Generator().manual_seed(0)
    weight, rows = (torch.randn(size, 1100, generator=generator) for size in (72, MOST_ROWS))
    packed, product = torch.ops.quantized.linear_prepack_fp16(weight, None), torch.ops.quantized.linear_dynamic_fp16
    tiled = torch.cat([product(tile, packed) for tile in rows.split(TILE)])
    return [count for count in range(1, MOST_ROWS + 1) if torch.equal(product(rows[:count], packed), tiled[:count])]


class _Slots:
    """What the model takes for its cache during a step."""

    is_compileable = False

    def __init__(self, buffer: Tensor, slots: Tensor) -> None:
        self._each, self._slots = buffer.unbind(0), slots

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **_more: Any) -> tuple[Tensor, Tensor]:
        all_keys, all_values = self._each[2 * layer : 2 * layer + 2]
        return all_keys.index_copy_(2, self._slots, keys), all_values.index_copy_(2, self._slots, values)


class _Step(nn.Module):
    """The model's forward, with tensors alone going in and out."""

    def __init__(self, module: Any, mask_names: Sequence[str]) -> None:
        super().__init__()
        self.module, self._names = module, mask_names

    def forward(
        self, ids: Tensor, positions: Tensor, slots: Tensor, kept: Tensor, buffer: Tensor, *masks: Tensor
    ) -> Tensor:
        mask = dict(zip(self._names, masks, strict=True)) if self._names else masks[0]
        given = {"input_ids": ids, "position_ids": positions, "attention_mask": mask, "logits_to_keep": kept}
        return compat.stock_forward(self.module, _Slots(buffer, slots), **given)[0]


class Stepper:
    """Takes the place of `compat.stock_forward` for one module.

    The callers' caches stay ordinary ones, which they may cut, gather or copy. The one that was stepped last has views
    of the static cache as its tensors; any other is copied in.
    """

    def __init__(self, module: Any, *, fixed_shapes: bool) -> None:
        self._module, self._is_fixed = module, fixed_shapes
        self._device, self._dtype = module.device, module.dtype
        sample = compat.masks(module, lambda window: torch.tensor(window or 0))
        self._mask_names = list(sample) if isinstance(sample, dict) else []
        self._windows = [int(each) for each in (sample.values() if isinstance(sample, dict) else [sample])]
        self._steps: dict[object, Step] = {}
        self._buffers: dict[tuple[int, int], Tensor] = {}  # by rows and capacity
        self._arena = torch.empty(0)  # they overlap in it, since one is in use at a time
        self._buffer: Tensor | None = None
        self._owner: Callable[[], Any] = lambda: None
        self._pool = torch.cuda.graph_pool_handle() if self._device.type == "cuda" else None

    def __call__(self, cache: Any, **given: Any) -> tuple[Tensor, Any]:
        cache, ids = compat.rewindable_cache() if cache is None else cache, given["input_ids"]
        (rows, new), past, attention = ids.shape, cache.get_seq_length(), self._module.config._attn_implementation
        # Invariance loops over rows and tokens, which a trace would fix at their number.
        if not past or new > MAX_STEP or (attention.startswith("invariant") and rows * new > 1):
            return compat.stock_forward(self._module, cache, **given)
        buffer, length = self._take_in(cache, rows, past + new), past + new
        used = buffer[:, :, :, :length]
        seen = buffer if self._is_fixed else used
        slots, keep = torch.arange(past, length, device=self._device), given["logits_to_keep"]
        positions = given["position_ids"] if "position_ids" in given else slots.expand(rows, -1)
        masks = self._masks(given.get("attention_mask"), slots, rows, length, seen.shape[3])
        inputs = ids, positions, slots, slots[-keep:] - past, seen, *masks
        key = (rows, new, keep, seen.shape[3]) if self._is_fixed else (attention, new == 1)
        if key not in self._steps:
            self._steps[key] = self._prepare(inputs)
        outputs, views = self._steps[key](*inputs), used.unbind(0)
        for layer, keys, values in zip(cache.layers, views[::2], views[1::2], strict=True):
            layer.keys, layer.values = keys, values
        return outputs.clone(), cache

    def _take_in(self, cache: Any, rows: int, length: int) -> Tensor:
        """The static cache [2 * layers, rows, heads, capacity, width], with that cache's content at its start."""
        keys, buffer = cache.layers[0].keys, self._buffer
        is_there = buffer is not None and self._owner() is cache and keys.data_ptr() == buffer.data_ptr()
        capacity = max(MIN_CAPACITY, 1 << (length - 1).bit_length())
        # A graph attends over its whole buffer, so a larger one from before a roll-back could round otherwise.
        fits = buffer is not None and (buffer.shape[3] == capacity if self._is_fixed else buffer.shape[3] >= length)
        if buffer is not None and is_there and fits and buffer.shape[1] == rows:
            return buffer
        for layer in getattr(self._owner(), "layers", ()):
            layer.keys, layer.values = layer.keys.clone(), layer.values.clone()
        if (rows, capacity) not in self._buffers:
            shape = torch.Size((2 * len(cache.layers), rows, keys.shape[1], capacity, keys.shape[3]))
            if shape.numel() > len(self._arena):
                self._buffers = self._buffers if self._is_fixed else {}  # a graph needs its own to stay
                self._arena = keys.new_zeros(shape.numel())
            self._buffers[rows, capacity] = self._arena[: shape.numel()].view(shape)
        self._buffer, self._owner = self._buffers[rows, capacity], weakref.ref(cache)
        for target, source in zip(
            self._buffer, (t for each in cache.layers for t in (each.keys, each.values)), strict=True
        ):
            target[:, :, : source.shape[2]] = source
        return self._buffer

    def _masks(self, given: Any, slots: Tensor, rows: int, length: int, width: int) -> list[Tensor]:
        """To add to the scores: [rows, 1, new, width]. `given` is such already, or marks padding, or is None."""
        lowest = torch.finfo(self._dtype).min
        if isinstance(given, dict) or (given is not None and given.ndim == 4):
            whole: list[Any] = [given[name] for name in self._mask_names] if self._mask_names else [given]
        else:
            back = slots[:, None] - torch.arange(length, device=self._device)
            hidden = back < 0 if given is None else (back < 0) | (given[:, None, None] == 0)
            blank = torch.zeros(rows, 1, *back.shape, dtype=self._dtype, device=self._device)
            whole = [blank.masked_fill(hidden | (back >= size) if size else hidden, lowest) for size in self._windows]
        return [
            nn.functional.pad(each, (0, width - length), value=lowest) if width > length else each for each in whole
        ]

    def _prepare(self, inputs: Sequence[Tensor]) -> Step:
        """Running a step again writes the same keys and values again, so this may run it."""
        step = _Step(self._module, self._mask_names).eval()
        if not self._is_fixed:
            return _traced(step, inputs)
        if len(self._steps) >= MAX_GRAPHS:
            raise RunError(f"tuned=true met over {MAX_GRAPHS} shapes of calls. Use fewer sizes, or leave it out.")
        return _graphed(step, inputs, self._pool)


def _traced(step: _Step, inputs: Sequence[Tensor]) -> Step:
    """It holds for any sizes. With that variable, attention does not copy the keys for each head that shares them."""
    is_stock = step.module.config._attn_implementation == "sdpa"
    variables = {"TRANSFORMERS_SDPA_FORCE_GQA": "1"} if is_stock else {}
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # the tracer reads every property, of which some warn
    try:
        with warnings.catch_warnings(action="ignore"), mock.patch.dict(os.environ, variables):
            frozen = torch.jit.freeze(torch.jit.trace(step, tuple(inputs), check_trace=False))
    finally:
        transformers.logging.set_verbosity(level)

    def run(*given: Tensor) -> Tensor:
        with torch.inference_mode(), optimized_execution(False):  # which would specialise on each size
            return frozen(*given)  # type: ignore[no-any-return]

    return run


@lru_cache(maxsize=1)
def _capture_stream() -> torch.cuda.Stream:
    """One for all graphs: cuBLAS keeps a workspace for each stream that it has run on, which counts as peak memory."""
    return torch.cuda.Stream()


def _graphed(step: _Step, inputs: Sequence[Tensor], pool: Any) -> Step:
    """A graph reads and writes fixed addresses. Without a pool, on the CPU, the step itself stands in for it."""
    static = [
        each if index == 4 else each.clone(memory_format=torch.contiguous_format) for index, each in enumerate(inputs)
    ]
    if pool is None:
        outputs = step(*static)

        def replay() -> None:
            outputs.copy_(step(*static))

    else:
        (side := _capture_stream()).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):  # libraries allocate and choose their kernels at first use, which no graph may
            step(*static), step(*static)
        torch.cuda.current_stream().wait_stream(side)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool=pool, stream=side):
            outputs = step(*static)
        replay = graph.replay

    def run(*given: Tensor) -> Tensor:
        for target, source in zip(static, given, strict=True):
            if target is not source:
                target.copy_(source)
        replay()
        return outputs  # type: ignore[no-any-return]

    return run
