"""Times tuned=true against transformers' `generate`: greedy, at batch 1, in turns, with the prompt's time included."""

import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from statistics import median

import torch

from bench.decoding.stream import decode
from bench.engines.model import Model
from bench.measure.context import Context
from bench.measure.intervals import paired_ratio
from bench.spec.display import interval, number

from .check import Setup, require
from .models import load

TARGET = 5.0
PROMPT_TOKENS, OUTPUT_TOKENS, ROUNDS = 32, 64, 6


def against_generate(setup: Setup) -> Iterator[str]:
    (stock, _), (tuned, placement) = (load(setup, tuned=each) for each in (False, True))
    stock.module.generation_config.eos_token_id = None  # so that both write every token
    bench, rng = Context(lambda _: None), random.Random(0)
    bench.synchronise = placement.synchronise

    def arms() -> dict[str, Callable[[], list[int]]]:
        prompt = rng.choices(stock.ordinary_tokens, k=PROMPT_TOKENS)
        return {"tuned": partial(_decoded, tuned, prompt), "generate": partial(_generated, stock, prompt)}

    _warm_up, *rounds = (bench.interleave(arms()) for _ in range(1 + ROUNDS))
    require({len(tokens) for each in rounds for tokens, _ in each.values()} == {OUTPUT_TOKENS}, "an output is short")
    ours, theirs = ([OUTPUT_TOKENS / each[arm][1] for each in rounds] for arm in ("tuned", "generate"))
    ratio, same = paired_ratio(ours, theirs), sum(each["tuned"][0] == each["generate"][0] for each in rounds)
    yield f"tuned over generate: {number(ratio.value)} ({interval(ratio.low, ratio.high)}), in {placement.dtype}"
    yield f"{number(median(ours))} against {number(median(theirs))} tokens/s; {same} of {ROUNDS} outputs equal"
    yield f"{ROUNDS} interleaved pairs of {PROMPT_TOKENS} prompt and {OUTPUT_TOKENS} output tokens"
    if setup.gpus:
        require((ratio.value or 0) >= TARGET, f"tuned is {number(ratio.value)} times as fast; the target is {TARGET:g}")


def _decoded(model: Model, prompt: list[int]) -> list[int]:
    return list(islice(decode(model.reader(), prompt), OUTPUT_TOKENS))


def _generated(model: Model, prompt: list[int]) -> list[int]:
    ids = torch.tensor([prompt], device=model.device)
    output = model.module.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=OUTPUT_TOKENS, do_sample=False
    )
    return list(output[0, len(prompt) :].tolist())
