"""How much memory a run takes, and how fast the device can read its memory."""

import math
import re
import time
from functools import partial
from pathlib import Path

import torch

from bench.engines import compat
from bench.engines.device import Placement
from bench.engines.model import Model

PROBE_BYTES = 1 << 30  # several times any cache
PROBE_COLUMNS = 4096


def read_bandwidth(placement: Placement) -> float | None:
    """Bytes a second: the best of several reads of one large buffer. None if there is no room for it."""
    try:
        matrix = torch.ones(PROBE_BYTES // 4 // PROBE_COLUMNS, PROBE_COLUMNS, device=placement.device)
    except RuntimeError:
        return None
    vector, best = matrix[0].clone(), math.inf
    reads = 1 if placement.device == "cpu" else 20  # so that a launch's delay does not count
    for read in (partial(torch.sum, matrix), partial(torch.mv, matrix, vector)) * 3:
        placement.synchronise()
        start = time.perf_counter()
        for _ in range(reads):
            read()
        placement.synchronise()
        best = min(best, (time.perf_counter() - start) / reads)
    return PROBE_BYTES / best


def weight_bytes(model: Model) -> int | None:
    """What one decoding step reads. Unknown for a mixture of experts, where it depends on the tokens."""
    config = model.module.config
    if any("quantized" in type(layer).__module__ for layer in model.module.modules()):  # whose weights are hidden
        return None
    if config.get_text_config() is not config or compat.has_experts(model.module):
        return None  # or a model with a vision tower, which text does not touch
    head = model.module.get_output_embeddings().weight
    tables = {id(m.weight) for m in model.module.modules() if isinstance(m, torch.nn.Embedding)} - {id(head)}
    saved = sum(getattr(layer, "saved_bytes", 0) for layer in model.module.modules())  # by tuning
    return int(sum(weight.nbytes for weight in model.module.parameters() if id(weight) not in tables) - saved)


def reset_peak(placement: Placement) -> bool:
    """Whether the peak can be measured from here on."""
    if placement.device == "cuda":
        for index in range(placement.gpus):
            torch.cuda.reset_peak_memory_stats(index)
        return True
    try:
        return placement.device == "cpu" and bool(Path("/proc/self/clear_refs").write_text("5"))
    except OSError:
        return False


def peak_bytes(placement: Placement) -> int:
    """On CUDA, of torch's tensors. On the CPU, of the whole process."""
    if placement.device == "cuda":
        return sum(torch.cuda.max_memory_allocated(index) for index in range(placement.gpus))
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
