"""Holds captured graphs to the stock model, through all that a cache goes through. The models are tiny, in float32."""

import random
import traceback
from collections.abc import Iterator

import torch

from bench.engines import tuned
from bench.engines.device import place
from bench.engines.model import Model, load_model
from bench.spec.common import ModelSettings
from tests.support.models import write_model

from .check import Setup, require

KINDS: dict[str, dict[str, object]] = {
    "llama": {},
    "qwen2": {},  # with biases
    "mistral": {"sliding_window": 6},
    "gemma3_text": {"sliding_window": 6, "layer_types": ["sliding_attention", "full_attention"]},
    "gpt2": {},
}
CALLS = 80
TOLERANCE = 2e-3  # in logits of about 2. A wrong slot or mask moves them by 0.1 or more.


def replay_against_stock(setup: Setup) -> Iterator[str]:
    faults = []
    for kind, attention in (*((kind, "sdpa") for kind in KINDS), ("llama", "eager")):
        folder = write_model(setup.folder / f"{kind}-{attention}", kind, **KINDS[kind])
        try:
            yield f"{kind}, {attention}: {_compared(setup, folder, attention)}"
        except Exception as error:  # the other kinds may still work
            traceback.print_exception(error)
            faults.append(f"{kind}, {attention}: {error}")
    require(not faults, "; ".join(faults))


def _compared(setup: Setup, folder: str, attention: str) -> str:
    stock, ours = (_load(setup, folder, attention, is_tuned=each) for each in (False, True))
    forwards: list[None] = []
    ours.module.get_input_embeddings().register_forward_hook(lambda *_: forwards.append(None))
    worst = _largest_gap(stock, ours)
    require(worst <= TOLERANCE, f"a logit is {worst:.2g} from the stock model's")
    forwards.clear()
    worst = _largest_gap(stock, ours)  # the same calls, whose graphs all exist now
    require(worst <= TOLERANCE, f"on a second replay, a logit is {worst:.2g} from the stock model's")
    require(not setup.gpus or len(forwards) == 2, f"the model's Python ran {len(forwards)} times for 2 prompts")
    return f"logits within {worst:.1e} of the stock model's"


def _load(setup: Setup, folder: str, attention: str, *, is_tuned: bool) -> Model:
    """On the CPU, the step stands in for its graph, with the same fixed shapes and addresses."""
    has_graphs = is_tuned and bool(setup.gpus)
    settings = ModelSettings(model=folder, device=setup.device, dtype="float32", attention=attention, tuned=has_graphs)
    model = load_model(settings, place(settings))
    if is_tuned and not has_graphs:
        model.module.tuned_forward = tuned.Stepper(model.module, fixed_shapes=True)
    return model


@torch.no_grad()
def _largest_gap(stock: Model, ours: Model) -> float:
    """Two readers take turns, rewind and fork, until the static cache has grown twice."""
    rng, gaps = random.Random(0), []
    readers = [(ours.reader(rewindable=True), [2, 3, first]) for first in (4, 5)]
    for reader, tokens in readers:
        reader.read(tokens)
    for _ in range(CALLS):
        reader, tokens = readers[index := rng.randrange(2)]
        tokens += (new := rng.choices(range(2, 300), k=rng.choice([1, 1, 2, 9])))
        expected = stock.module(torch.tensor([tokens], device=stock.device), use_cache=False).logits[0, -len(new) :]
        gaps.append((reader.read_each(new) - expected).abs().max())
        if (dice := rng.random()) < 0.2:
            del tokens[max(1, len(tokens) - rng.randrange(5)) :]
            reader.rewind(len(tokens))
        elif dice < 0.3:
            readers[1 - index] = reader.fork(), list(tokens)
    require(max(len(tokens) for _, tokens in readers) > 2 * tuned.MIN_CAPACITY, "the static cache did not grow twice")
    return float(torch.stack(gaps).max())
