"""Finds the recurrent models that transformers gets wrong when it is given several tokens on a filled cache.

The selective scan of Mamba, FalconMamba, Jamba and Zamba takes no initial state, so such a call starts from zeros.
`generate` never makes one. Which classes do this depends on the release, so each model is tried.
"""

import random
from typing import Any

import torch

from bench.engines import compat
from bench.engines.reader import Reader

PROMPT_TOKENS, LATER_TOKENS, CALL_TOKENS = 16, 8, 2
TIMES_ROUNDING = 4
LEAST_ERROR = 1e-3  # as a share of the logits' spread


def drops_state(module: Any, tokens: list[int]) -> bool:
    """Whether such calls are much further from one token a call than rounding puts a single call for the whole text."""
    if not compat.has_recurrent_state(module):
        return False
    sample = random.Random(0).choices(tokens, k=PROMPT_TOKENS + LATER_TOKENS)
    (reader := Reader(module)).read(sample[:PROMPT_TOKENS])
    single, several = (
        torch.cat([each.read_each(sample[start : start + size]) for start in range(PROMPT_TOKENS, len(sample), size)])
        for each, size in ((reader.fork(), 1), (reader, CALL_TOKENS))
    )
    whole = Reader(module).read_each(sample)[PROMPT_TOKENS:]
    least = max(LEAST_ERROR, 2 * torch.finfo(module.dtype).eps) * (single - single.mean(-1, keepdim=True)).norm()
    return bool((several - single).norm() > max(TIMES_ROUNDING * (whole - single).norm(), least))
