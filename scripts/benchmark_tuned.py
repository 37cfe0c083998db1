"""tuned=true against stock transformers, on the CPU: `python scripts/benchmark_tuned.py [ROW…]`.

Each comparison takes turns in random order on the built-in prompts, reading them included, and is a paired ratio.
For look-ahead, run `benchmark_lookahead.py --tuned`.
"""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

import torch

from bench.decoding.drafters import Drafter, ModelDrafter, NgramDrafter
from bench.decoding.speculative import Drafting, speculate
from bench.decoding.stream import decode, until_end
from bench.engines.device import place
from bench.engines.model import Model, load_model
from bench.engines.reader import Reader
from bench.engines.tuning import TRIAL_CALLS, in_calls
from bench.measure.context import Context
from bench.measure.intervals import paired_ratio
from bench.spec.common import DEFAULT_MODEL, ModelSettings
from bench.spec.display import interval, number
from bench.suites.prompts import BUILT_IN
from bench.suites.speculative.settings import Settings as Speculative

TARGET, TOKENS = "HuggingFaceTB/SmolLM2-360M-Instruct", 48
DEFAULTS = Speculative()
ROWS = ("greedy", "invariant", "ngram", "draft", "harness")

Arm = Callable[[list[int], int], list[int]]  # from a prompt and a limit to the output


def load(name: str, **settings: Any) -> Model:
    return load_model(given := ModelSettings(model=name, device="cpu", **settings), place(given))


def plain(model: Model, prompt: list[int], limit: int) -> list[int]:
    return list(until_end(decode(model.reader(), prompt), model.end_tokens, limit))


def drafted(model: Model, drafter: Callable[[], Drafter], prompt: list[int], limit: int) -> list[int]:
    drafting = Drafting(drafter(), DEFAULTS.n_draft[0], DEFAULTS.n_min)
    rounds = speculate(model.reader(rewindable=True), prompt, drafting, model.end_tokens, limit)
    return [token for each in rounds for token in each.tokens]


def generated(model: Model, assistant: Model | None, prompt: list[int], limit: int) -> list[int]:
    ids, helped = torch.tensor([prompt]), {"assistant_model": assistant.module} if assistant else {}
    output = model.module.generate(
        ids, attention_mask=torch.ones_like(ids), max_new_tokens=limit, do_sample=False, **helped
    )
    return list(output[0, len(prompt) :].tolist())


def race(arms: Mapping[str, Arm], prompts: Sequence[list[int]], *pairs: tuple[str, str]) -> None:
    """Prints how many times as fast the first of each pair is."""
    bench = Context(lambda _: None)
    for arm in arms.values():
        arm(prompts[0], 4)
    rounds = [
        bench.interleave({name: partial(arm, prompt, TOKENS) for name, arm in arms.items()}) for prompt in prompts
    ]
    speeds = {name: [len(each[name][0]) / each[name][1] for each in rounds] for name in arms}
    for fast, slow in pairs:
        ratio, same = paired_ratio(speeds[fast], speeds[slow]), sum(each[fast][0] == each[slow][0] for each in rounds)
        means = " against ".join(number(sum(speeds[name]) / len(rounds)) for name in (fast, slow))
        print(
            f"{fast} over {slow}: {number(ratio.value)} ({interval(ratio.low, ratio.high)}); {means} tokens/s; "
            f"{same} of {len(rounds)} outputs equal",
            flush=True,
        )


def drift(stock: Model, tuned: Model, prompts: Sequence[list[int]]) -> float:
    """Over every token of the vocabulary, at each step of the tuned model's own decoding."""
    worst = 0.0
    for prompt in prompts:
        reader, tokens, steps = tuned.reader(), list(prompt), list[torch.Tensor]()
        for _ in range(TOKENS):
            steps.append(reader.read(tokens[reader.length :]))
            tokens.append(int(steps[-1].argmax()))
        exact = stock.reader().read_each(tokens[:-1])[-TOKENS:]
        worst = max(worst, float((torch.stack(steps).log_softmax(-1) - exact.log_softmax(-1)).abs().max()))
    return worst


class Idle(torch.nn.Module):
    """A model that does nothing."""

    device, logits = torch.device("cpu"), torch.randn(1, 1, 49_152)

    def forward(self, input_ids: Any, cache: Any, use_cache: bool) -> Any:
        return SimpleNamespace(logits=self.logits, cache=cache)


def harness_ms(tokens: int = 20_000) -> float:
    start = time.perf_counter()
    list(until_end(decode(Reader(Idle()), [1]), (), tokens))
    return 1000 * (time.perf_counter() - start) / tokens


def invariant_drift(model: Model, prompts: Sequence[list[int]]) -> float:
    """Between one call for a text, calls of 1 to 17 tokens, and the rows of a padded batch."""
    sample = [*prompts[1], *prompts[2]][: sum(TRIAL_CALLS)]
    in_parts = in_calls(model.reader(), sample) - model.reader().read_each(sample)
    in_batch = model.reader().read_rows(prompts) - torch.stack([model.reader().read(each) for each in prompts])
    return float(torch.cat([in_parts, in_batch]).abs().max())


def compare(rows: Sequence[str], target: str, repeats: int) -> None:
    tuned, stock = load(target, tuned=True, invariant=True), cache(partial(load, target))
    assert tuned.invariance is not None
    suspended = tuned.invariance.suspended  # as a decorator, it gives an arm without invariance
    mixed = [tuned.prompt(each.text) for each in islice(BUILT_IN, 6)]
    greedy = suspended()(partial(plain, tuned))
    print(f"{target} on {place(ModelSettings(device='cpu')).hardware()}")
    rivals: dict[str, Arm] = {"generate": partial(generated, stock(), None)} if "greedy" in rows else {}
    rivals |= {"invariant": partial(plain, tuned)} if "invariant" in rows else {}
    if rivals:
        race({"tuned": greedy} | rivals, mixed * repeats, *(("tuned", name) for name in rivals))
    if "invariant" in rows:
        print(f"Drift with invariant=true: {invariant_drift(tuned, mixed[:3]):g}")
    if "greedy" in rows:
        with suspended():
            print(f"Largest change in a log-probability: {drift(stock(), tuned, mixed[:3]):.1e}")
    if "ngram" in rows:
        edits = [tuned.prompt(each.text) for each in BUILT_IN if each.category == "code editing"]
        lookup = suspended()(partial(drafted, tuned, partial(NgramDrafter, DEFAULTS.ngram_min)))
        race({"n-gram": lookup, "tuned": greedy}, edits * 2 * repeats, ("n-gram", "tuned"))
    if "draft" in rows:
        drafter = partial(ModelDrafter, load(DEFAULT_MODEL, tuned=True), tuned, DEFAULTS.p_min[0])
        arms: dict[str, Arm] = {"draft": suspended()(partial(drafted, tuned, drafter)), "tuned": greedy}
        arms["assisted"] = partial(generated, stock(), load(DEFAULT_MODEL))
        race(arms, mixed * repeats, ("draft", "tuned"), ("draft", "assisted"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; all by default")
    parser.add_argument("--model", default=TARGET)
    parser.add_argument("--repeats", type=int, default=1, help="passes over the prompts, for narrower intervals")
    given = parser.parse_args()
    rows = given.rows or ROWS
    if not set(rows) <= set(ROWS) or given.repeats < 1:
        parser.error(f"name rows among {', '.join(ROWS)}, and at least one repeat")
    if set(rows) - {"harness"}:
        compare(rows, given.model, given.repeats)
    if "harness" in rows:
        print(f"The harness around a model that does nothing: {harness_ms():.3f} ms a token")


if __name__ == "__main__":
    main()
