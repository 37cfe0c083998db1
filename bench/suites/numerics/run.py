from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from bench.engines.model import Model
from bench.measure.context import Context
from bench.spec.errors import RunError
from bench.suites.loading import claim_device, open_model
from bench.suites.numerics.spec import TOP, Settings, probe_key
from bench.suites.prompts import chosen_prompts
from storage.records import Detail, Sample


@dataclass(frozen=True)
class Probe:
    """The log-probabilities [vocab] of one step: in the transcript, and from a call of `size` tokens."""

    step: int
    size: int
    single: Tensor
    batched: Tensor

    def measures(self) -> dict[str, float]:
        top = self.single.topk(min(TOP, len(self.single))).indices
        gaps = (self.single - self.batched).where(self.single.isfinite(), 0)
        return {
            "logprob_drift": float(gaps[top].abs().max()),
            "kl": max(0.0, float((self.single.exp() * gaps).sum())),
            "flip": float(self.single.argmax() != self.batched.argmax()),
        }


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    model = open_model(settings, claim_device(settings, bench), bench)
    cases = [(prompt, model.prompt(prompt.text)) for prompt in chosen_prompts(bench, settings.cases)]
    model.require_room(max(len(tokens) for _, tokens in cases), settings.output_tokens)
    for prompt, prompt_tokens in bench.cases(cases, "Transcript"):
        tokens, singles = transcribe(model, prompt_tokens, settings.output_tokens)
        transcript = {"prompt": prompt.text, "output": model.text(tokens), "token_ids": tokens}
        yield Detail(prompt.id, "greedy", "transcript", transcript)
        worst: dict[int, tuple[float, Detail]] = {}
        for probe in probes(model, prompt_tokens, tokens, singles, settings.sizes()):
            case, (arm, point), measures = (
                f"{prompt.id}/{probe.step}",
                probe_key(probe.size),
                probe.measures(),
            )
            for metric, value in measures.items():
                yield Sample(case, arm, metric, value, point)
            describe = partial(_side_by_side, model, tokens, probe)
            if measures["flip"]:
                yield Detail(case, arm, "flip", describe(), point)
            if measures["logprob_drift"] > worst.get(probe.size, (0.0,))[0]:
                worst[probe.size] = (
                    measures["logprob_drift"],
                    Detail(case, arm, "worst_step", describe(), point),
                )
        yield from (detail for _, detail in worst.values())


def transcribe(model: Model, prompt: Sequence[int], limit: int) -> tuple[list[int], list[Tensor]]:
    """Greedy tokens, one a call, and the logits that chose each."""
    reader = model.reader()
    tokens: list[int] = []
    logits: list[Tensor] = []
    while len(tokens) < limit and not model.end_tokens.intersection(tokens[-1:]):
        logits.append(reader.read(tokens[-1:] or prompt).cpu())
        tokens.append(int(logits[-1].argmax()))
    return tokens, logits


def probes(
    model: Model,
    prompt: Sequence[int],
    tokens: Sequence[int],
    singles: Sequence[Tensor],
    sizes: Sequence[int],
) -> Iterator[Probe]:
    """For each step and size: from a cache that was filled one token a call, the last `size` tokens at once.

    Only generated tokens are batched, so a size has no probe at the steps before it.
    """
    reader = model.reader()
    reader.read(prompt)
    for start in range(len(tokens) - 1):
        for size in sizes:
            if size > 1 and (step := start + size) < len(tokens):
                batched = reader.fork().read_each(tokens[start:step])[-1]
                yield Probe(step, size, _log_probabilities(singles[step]), _log_probabilities(batched))
        control = reader.read([tokens[start]])
        yield Probe(start + 1, 1, _log_probabilities(singles[start + 1]), _log_probabilities(control))


def _log_probabilities(logits: Tensor) -> Tensor:
    """In float64: the KL of float32 drift is about 1e-11, far below float32's own rounding."""
    log_probabilities = logits.cpu().double().log_softmax(-1)
    if log_probabilities.isnan().any():
        raise RunError("The model overflowed and gave NaN. Try dtype=bfloat16 or float32.")
    return log_probabilities


def _side_by_side(model: Model, tokens: Sequence[int], probe: Probe) -> dict[str, object]:
    def top(log_probabilities: Tensor) -> list[tuple[str, float]]:
        best = log_probabilities.sort(descending=True, stable=True).indices[:TOP].tolist()
        return [(model.piece(token), float(log_probabilities[token])) for token in best]

    before = model.text(tokens[: probe.step])
    return {"step": probe.step, "before": before, "single": top(probe.single), "batched": top(probe.batched)}
