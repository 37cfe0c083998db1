"""Our look-ahead against the program that defines it: `python scripts/benchmark_lookahead.py PROGRAM [ROUNDS]`.

Both write 48 tokens of that program's own prompt, at 4 branches and depth 4, with the same weights, in turns. Ours
runs before and after each of its turns, with new seeds. PROGRAM is another author's, and no part of this repository.
"""

import contextlib
import io
import re
import runpy
import sys
import time
from pathlib import Path
from unittest import mock

import torch

from bench.decoding.answers import stream
from bench.decoding.lookahead import Branching
from bench.engines.device import place
from bench.engines.model import Model, load_model
from bench.measure.intervals import paired_ratio
from bench.spec.common import ModelSettings
from bench.spec.display import interval, number

TOKENS = 48
BRANCHING = Branching(4, 4, 0.7)
OUR_TURNS = 3  # on each side of one of its turns


def compare(path: str, model: Model, own: Model, rounds: int) -> None:
    """The program gets `model`, and we `own`."""
    program = runpy.run_path(path)
    (prompt,) = re.findall(r'default_prompt = "(.*)"', Path(path).read_text())

    def theirs(seed: int) -> float:
        """Seconds a token. It returns nothing, but decodes each token that it commits."""
        torch.manual_seed(seed)
        with mock.patch.object(model.tokenizer, "decode") as decode, contextlib.redirect_stdout(io.StringIO()):
            start = time.perf_counter()
            program["lookahead_generate"](model.module, model.tokenizer, "cpu", prompt, TOKENS, 4, 4)
            return (time.perf_counter() - start) / decode.call_count

    def ours(seeds: range) -> float:
        start = time.perf_counter()
        count = sum(len(list(stream(own, own.prompt(prompt), BRANCHING, seed, TOKENS))) for seed in seeds)
        return (time.perf_counter() - start) / count

    ours(range(-1, 0))
    pairs = []
    for turn in range(rounds):
        seeds = range(2 * OUR_TURNS * turn, 2 * OUR_TURNS * (turn + 1))
        before, slow, after = ours(seeds[:OUR_TURNS]), theirs(turn), ours(seeds[OUR_TURNS:])
        pairs.append((slow, (before + after) / 2))
        print(f"Seconds a token: the program {slow:.2f}, ours {before:.3f} and {after:.3f}", flush=True)
    ratio = paired_ratio([slow for slow, _ in pairs], [fast for _, fast in pairs])
    print(f"Ours is {number(ratio.value)} times as fast ({interval(ratio.low, ratio.high) or 'no interval'}).")


if __name__ == "__main__":
    stock = load_model(settings := ModelSettings(device="cpu"), placement := place(settings))
    print(f"{stock.name} on {placement.hardware()}")
    compare(sys.argv[1], stock, stock, int(sys.argv[2]) if sys.argv[2:] else 3)
