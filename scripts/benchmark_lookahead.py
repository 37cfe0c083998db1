"""Look-ahead against the same method without a cache or shortcuts: `python scripts/benchmark_lookahead.py`.

Both answer a built-in prompt, a new one each round, at 4 branches and depth 4 on the CPU. Reading the prompt is
included. Ours runs before and after each turn of the baseline, with several seeds, since its cost depends on the draws.
"""

import argparse
import contextlib
import io
import runpy
import time
from unittest import mock

import torch

from bench.decoding.answers import stream
from bench.decoding.lookahead import Branching, look_ahead_uncached
from bench.engines.device import place
from bench.engines.model import Model, load_model
from bench.measure.intervals import paired_ratio
from bench.spec.common import DEFAULT_MODEL, ModelSettings
from bench.spec.display import interval, number
from bench.suites.prompts import BUILT_IN

BRANCHING = Branching(4, 4, 0.7)
OUR_TURNS = 2  # on each side of one turn of the baseline


def uncached(model: Model, text: str, limit: int) -> tuple[list[int], float]:
    """The answer from seed 0, and the seconds a token."""
    start = time.perf_counter()
    answer = look_ahead_uncached(model, model.prompt(text), BRANCHING, 0, limit)
    return answer, (time.perf_counter() - start) / len(answer)


def original(path: str, model: Model, text: str, limit: int) -> float:
    """Seconds a token. The program returns nothing, but decodes each token that it commits."""
    generate = runpy.run_path(path)["lookahead_generate"]
    torch.manual_seed(0)
    with mock.patch.object(model.tokenizer, "decode") as decode, contextlib.redirect_stdout(io.StringIO()):
        start = time.perf_counter()
        generate(model.module, model.tokenizer, "cpu", text, limit, BRANCHING.branches, BRANCHING.depth)
        return (time.perf_counter() - start) / decode.call_count


def ours(model: Model, text: str, limit: int, first_seed: int) -> tuple[list[int], float]:
    """The answer from the first seed, and the seconds a token over all seeds."""
    start, seeds = time.perf_counter(), range(first_seed, first_seed + OUR_TURNS)
    answers = [list(stream(model, model.prompt(text), BRANCHING, seed, limit)) for seed in seeds]
    return answers[0], (time.perf_counter() - start) / sum(map(len, answers))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tokens", type=int, default=48, help="in an answer; the ratio grows with it")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tuned", action="store_true", help="time ours with tuned=true as well")
    parser.add_argument("--program", help="time another author's program of the method as the baseline instead")
    options = parser.parse_args()
    placement = place(ModelSettings(device="cpu"))
    models = {
        name: load_model(ModelSettings(model=options.model, tuned=name == "tuned"), placement)
        for name in (("stock", "tuned") if options.tuned else ("stock",))
    }
    stock, limit = models["stock"], options.tokens
    print(f"{stock.name} on {placement.hardware()}")
    for model in models.values():
        ours(model, BUILT_IN[0].text, 2, 0)
    slow, fast, equal = list[float](), {name: list[float]() for name in models}, dict.fromkeys(models, 0)
    for prompt in BUILT_IN[: options.rounds]:
        before = {name: ours(model, prompt.text, limit, 0) for name, model in models.items()}
        if options.program:
            expected, seconds = None, original(options.program, stock, prompt.text, limit)
        else:
            expected, seconds = uncached(stock, prompt.text, limit)
        slow.append(seconds)
        for name, (answer, seconds) in before.items():
            fast[name].append((seconds + ours(models[name], prompt.text, limit, OUR_TURNS)[1]) / 2)
            equal[name] += answer == expected
        own = ", ".join(f"{name} {each[-1]:.3f}" for name, each in fast.items())
        print(f"Seconds a token on {prompt.id}: the baseline {slow[-1]:.2f}, {own}", flush=True)
    for name in models:
        ratio = paired_ratio(slow, fast[name])
        same = "" if options.program else f" {equal[name]} of {len(slow)} answers are the baseline's."
        print(
            f"{name}: {number(ratio.value)} times as fast ({interval(ratio.low, ratio.high) or 'no interval'}).{same}"
        )


if __name__ == "__main__":
    main()
