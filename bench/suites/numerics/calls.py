"""Makes a transcript in process, and each of its steps again from other kinds of call."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor

from bench.engines.model import Model
from bench.engines.reader import Reader
from bench.suites.numerics.probes import Probe
from bench.suites.prompts import BUILT_IN
from bench.suites.recorder import step_of
from bench.suites.scorer import log_probabilities
from storage.records import Params

Logits = Iterator[tuple[int, Params, Tensor]]  # a step, the kind of call, and its logits [vocab]
LONGER = 3  # tokens by which another row's prompt exceeds ours, so that ours is always padded


@dataclass(frozen=True)
class Greedy:
    prompt: Sequence[int]
    tokens: list[int]
    logits: list[Tensor]  # that chose each, on the host


def transcribe(model: Model, prompt: Sequence[int], limit: int) -> Greedy:
    """Decodes greedily, one token a call."""
    reader, found = model.reader(), Greedy(prompt, [], [])
    while len(found.tokens) < limit and not model.end_tokens.intersection(found.tokens[-1:]):
        found.logits.append(reader.read(found.tokens[-1:] or prompt).cpu())
        found.tokens.append(int(found.logits[-1].argmax()))
    return found


def in_sizes(
    model: Model, prompt: Sequence[int], tokens: Sequence[int], sizes: Sequence[int], first: int = 0
) -> Logits:
    """For each step from `first` and each size: from a cache filled one token a call, the last `size` tokens at once.

    Only generated tokens are batched, so a size has no probe at the steps before it.
    """
    reader = Reader(model.module)  # never stepwise: the calls themselves are what is measured
    reader.read(prompt)
    for start in range(len(tokens) - 1):
        for size in sizes:
            if size > 1 and first <= (step := start + size) < len(tokens):
                yield step, {"batch_size": size}, reader.fork().read_each(tokens[start:step])[-1]
        control = reader.read([tokens[start]])
        if start + 1 >= first:
            yield start + 1, {"batch_size": 1}, control


def fault_in_sizes(model: Model, sizes: Sequence[int]) -> str | None:
    """A warning, if `in_sizes` will show more than rounding."""
    if not model.drops_state or max(sizes) == 1:
        return None
    return (
        f"The drift at batch sizes over 1 is a fault in transformers, not rounding: {type(model.module).__name__} "
        "drops its recurrent state when it reads several tokens on a filled cache. Plain decoding makes no such call, "
        "and the other suites avoid it. Set batch_sizes=1 to leave it out."
    )


def in_a_crowd(model: Model, prompt: Sequence[int], tokens: Sequence[int], rows: int) -> Logits:
    """The logits of these tokens as the first row of a padded batch, whose other rows decode prompts of their own."""
    length = len(prompt) + LONGER
    others = [model.prompt(each.text)[:length] for each in islice(cycle(reversed(BUILT_IN)), rows - 1)]
    others[0] = list(islice(cycle(others[0]), length))
    reader, unread = model.reader(), [list(prompt), *others]
    for step, token in enumerate(tokens):
        logits = reader.read_rows(unread)
        yield step, {"concurrency": rows}, logits[0]
        unread = [[token], *logits[1:].argmax(-1, keepdim=True).tolist()]


def probe(model: Model, step: int, params: Params, single: Tensor, batched: Tensor) -> Probe:
    ours, theirs = log_probabilities(single), log_probabilities(batched)
    first = step_of(model, ours)
    gaps = (ours - theirs).where(ours.isfinite(), 0)
    moved = gaps[[each.id for each in first.top]].abs().tolist()
    kl = max(0.0, float((ours.exp() * gaps).sum()))
    return Probe(step, params, first, step_of(model, theirs), moved, kl, torch.equal(single.cpu(), batched.cpu()))
