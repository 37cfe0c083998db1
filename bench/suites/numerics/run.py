import gc
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain

import torch

from bench.engines.device import Placement
from bench.engines.model import Model
from bench.measure.context import Context
from bench.spec.common import NO_MODEL
from bench.spec.errors import RunError
from bench.spec.transcripts import Transcript
from bench.suites.loading import claim_device, open_model
from bench.suites.numerics import calls
from bench.suites.numerics.calls import Greedy
from bench.suites.numerics.pinned import transcript_detail
from bench.suites.numerics.probes import records
from bench.suites.numerics.spec import Settings
from bench.suites.prompts import chosen_prompts
from bench.suites.recorder import Recorder
from bench.suites.scorer import open_scorer, plain
from storage.records import Detail, Sample

Done = tuple[str, Greedy, Transcript]  # of one case


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    placement, done = claim_device(settings, bench), list[Done]()
    is_own_reference = (placement.dtype, settings.attention, settings.reference) == ("float32", "auto", "")
    is_own_reference &= not settings.tuned
    for record in _batching(settings, bench, open_model(settings, placement, bench), done):
        yield record
        if is_own_reference or settings.reference == NO_MODEL:
            done.clear()  # the logits are large
    if done:
        gc.collect()  # so that the reference has the first model's memory
        try:
            yield from _against_reference(settings, bench, placement, done)
        except torch.OutOfMemoryError:
            bench.warn("The float32 reference does not fit on the device. Raise gpus, or set reference=none.")


def _batching(settings: Settings, bench: Context, model: Model, done: list[Done]) -> Iterator[Sample | Detail]:
    cases = [(prompt, model.prompt(prompt.text)) for prompt in chosen_prompts(bench, settings.cases)]
    model.require_room(max(len(tokens) for _, tokens in cases) + calls.LONGER, settings.output_tokens)
    if fault := calls.fault_in_sizes(model, settings.sizes()):
        bench.warn(fault)
    if model.invariance:
        bench.warm_up([tokens for _, tokens in cases], partial(_with_and_without, model), settings.output_tokens)
    for prompt, tokens in bench.cases(cases, "Transcript"):
        if model.invariance:
            timed = bench.interleave(_with_and_without(model, tokens, settings.output_tokens))
            for arm, (each, seconds) in timed.items():
                yield Sample(prompt.id, arm, "seconds_per_token", seconds / len(each.tokens))
        greedy = timed["invariant"][0] if model.invariance else calls.transcribe(model, tokens, settings.output_tokens)
        recorder = Recorder()
        for logits, token in zip(greedy.logits, greedy.tokens, strict=True):
            recorder.add(logits, token)
        transcript = recorder.transcript(model, prompt.text)
        crowds = (calls.in_a_crowd(model, tokens, greedy.tokens, rows) for rows in settings.concurrency if rows > 1)
        made = [
            calls.probe(model, step, params, greedy.logits[step], logits)
            for step, params, logits in chain(calls.in_sizes(model, tokens, greedy.tokens, settings.sizes()), *crowds)
        ]
        done.append((prompt.id, greedy, transcript))
        noise = max((max(each.drifts) for each in made if each.params == {"batch_size": 1}), default=None)
        yield transcript_detail(prompt.id, transcript, noise)
        yield from records(prompt.id, transcript, made)


def _with_and_without(model: Model, prompt: Sequence[int], limit: int) -> dict[str, Callable[[], Greedy]]:
    def stock() -> Greedy:
        assert model.invariance is not None
        with model.invariance.suspended():
            return calls.transcribe(model, prompt, limit)

    return {"invariant": partial(calls.transcribe, model, prompt, limit), "stock": stock}


def _against_reference(
    settings: Settings, bench: Context, placement: Placement, done: Sequence[Done]
) -> Iterator[Sample | Detail]:
    """Probes the reference on the same tokens, so that a flip does not change what follows it."""
    scorer = open_scorer(plain(settings, settings.reference), placement, bench)
    model = scorer.model
    for case, greedy, transcript in bench.cases(done, "Reference"):
        if model.rows != len(greedy.logits[0]) or model.prompt(transcript.prompt) != greedy.prompt:
            raise RunError(f"{model.name} has another vocabulary or template, so it cannot be the reference.")
        exact = scorer.logits(greedy.prompt, greedy.tokens[:-1], per_call=1)  # as the transcript was made
        pairs = enumerate(zip(exact, greedy.logits, strict=True))
        yield from records(
            case, transcript, (calls.probe(model, step, settings.reference_point(), *pair) for step, pair in pairs)
        )
