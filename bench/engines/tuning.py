"""Decides whether a model can be tuned, and tries the tuned one against the stock one before it is trusted."""

import random
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from bench.engines import compat, tuned
from bench.engines.device import Placement
from bench.engines.reader import Reader
from bench.spec.errors import RunError

TRIAL_CALLS = (17, 1, 1, 2, 3, 8)
FAITHFUL = 1e-3  # in a log-probability
# How far outputs may move, as a share of their spread: by rounding weights to float16; by a step, which only reorders
# sums; and by that in a narrow dtype.
ROUNDED, REORDERED, NARROW = 0.02, 1e-3, 0.1


def require_path(name: str, placement: Placement, *, invariant: bool = False, has_cache: bool = True) -> None:
    reason = None
    if placement.device == "cpu" and placement.dtype != "float32":
        reason = "on the CPU it narrows the weights itself, and sums in float32. Leave dtype out"
    elif placement.device == "cpu" and "fbgemm" not in torch.backends.quantized.supported_engines:
        reason = "its kernels need an x86 CPU with AVX2"
    elif placement.device == "mps" or placement.gpus > 1:
        reason = "it runs on the CPU, or on one CUDA device"
    elif placement.device == "cuda" and (invariant or not has_cache):
        reason = f"a CUDA graph cannot hold {'invariant=true' if invariant else 'the calls of an embedding model'}"
    if reason:
        raise _refusal(name, reason)


def tune_encoder(name: str, module: Any, sample: Callable[[], Tensor]) -> None:
    stock = sample()
    tuned.pack(module)
    _require_near(name, sample(), stock, ROUNDED)


def tune_decoder(name: str, module: Any, tokens: list[int]) -> float:
    """How far its likeliest tokens' log-probabilities are from the stock model's."""
    if not compat.takes_any_mask(module) or compat.has_experts(module):
        raise _refusal(
            name, "it takes a dense model whose layers are all sdpa or eager attention, with fixed positions"
        )
    on_cpu, sample = module.device.type == "cpu", random.Random(0).choices(tokens, k=sum(TRIAL_CALLS))
    stock = plain = _trial(module, sample)
    try:
        if on_cpu:
            tuned.pack(module)
            _require_near(name, plain := _trial(module, sample), stock, ROUNDED)
        # A retriever calls the body. On the CPU, its large calls gain nothing from a trace.
        for each in (module,) if on_cpu else (module, module.base_model):
            each.tuned_forward = tuned.Stepper(each, fixed_shapes=not on_cpu)
        stepped = _trial(module, sample)  # which also makes the traces, so that no timed call does
    # torch has deprecated TorchScript and the float16 kernel. A release without them is refused here too.
    except (RuntimeError, AttributeError, TypeError, ValueError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise _refusal(name, f"its forward does not run that way ({str(error).partition(chr(10))[0]})") from error
    _require_near(name, stepped, plain, REORDERED if module.dtype == torch.float32 else NARROW)
    top = stock.log_softmax(-1).topk(10)
    return float((stepped.log_softmax(-1).gather(-1, top.indices) - top.values).abs().max())


def in_calls(reader: Reader, tokens: list[int]) -> Tensor:
    """The logits after each of `sum(TRIAL_CALLS)` tokens."""
    return torch.cat([reader.read_each(tokens[a:b]) for a, b in pairwise(accumulate(TRIAL_CALLS, initial=0))])


def _trial(module: Any, tokens: list[int]) -> Tensor:
    """Also with several rows, and padding."""
    (batch := Reader(module)).read_rows([tokens[:9], tokens[9:14], tokens[14:21]])
    steps = [batch.read_rows([tokens[start + row :][:size] for row in range(3)]) for start, size in ((21, 1), (24, 2))]
    return torch.cat([in_calls(Reader(module), tokens), *steps])


def _require_near(name: str, ours: Tensor, theirs: Tensor, share: float) -> None:
    error = ((ours - theirs).norm(dim=-1) / (theirs - theirs.mean(-1, keepdim=True)).norm(dim=-1)).max()
    if not error <= share:
        raise _refusal(name, f"its outputs would move by {float(error):.2g} of their spread")


def _refusal(name: str, reason: str) -> RunError:
    return RunError(f"{name} cannot run with tuned=true here: {reason}. Nothing was measured; run it without tuned.")
