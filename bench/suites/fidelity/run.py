import gc
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

from bench.engines import hub
from bench.engines.model import Model
from bench.engines.servers.generation import Output
from bench.measure.context import Context
from bench.spec.events import Resolved
from bench.spec.transcripts import Step
from bench.suites.fidelity.local_reference import LocalReference
from bench.suites.fidelity.scoring import NO_THINKING, Written, score
from bench.suites.fidelity.settings import CANDIDATES, Settings
from bench.suites.fidelity.vocabulary import PROBES
from bench.suites.loading import claim_device, open_model
from bench.suites.prompts import chosen_prompts
from bench.suites.scorer import Scorer, plain
from storage.records import Detail, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    placement = claim_device(settings, bench)
    if settings.reference and not bench.baseline:
        hub.locate(settings.reference)  # a wrong name fails before the work
    written = _write(settings, bench, open_model(settings, placement, bench))
    gc.collect()  # so that the reference has the first model's memory
    if bench.baseline:
        from bench.suites.fidelity.server_reference import server_reference  # the environment may lack aiohttp

        with server_reference(settings, bench) as reference:
            yield from score(written, reference, bench)
        return
    is_own = settings.reference in ("", settings.model)
    source = plain(settings, "") if is_own else replace(plain(settings, settings.reference), tokenizer="")
    bench.emit(Resolved(settings={"reference": source.model}))
    yield from score(written, LocalReference(source, placement, settings.reference_dtype, bench), bench)


def _write(settings: Settings, bench: Context, model: Model) -> Written:
    prompts, scorer, replies = chosen_prompts(bench, settings.cases), Scorer(model), []
    tokens = [model.prompt(each.text) for each in prompts]
    model.require_room(max(map(len, tokens)), settings.output_tokens)
    for point in settings.points():
        rows = int(point["concurrency"])
        for start in bench.cases(range(0, len(prompts), rows), f"Batch of {rows}:"):
            batch = list(islice(cycle(tokens), start, start + rows))  # the last is filled up with earlier prompts
            outputs = _decode(scorer, batch, settings.output_tokens)
            replies += [(prompt, point, output) for prompt, output in zip(prompts[start:], outputs, strict=False)]
    short, long = (len(model.prompt(text)) for text in PROBES)
    return Written(replies, NO_THINKING, long - short, has_prompt_ids=True)


def _decode(scorer: Scorer, prompts: Sequence[list[int]], limit: int) -> list[Output]:
    """Greedily, as the rows of one padded batch. A row that has ended stays in it."""
    model, steps = scorer.model, [list[Step]() for _ in prompts]
    reader, unread, going = model.reader(), prompts, set(range(len(prompts)))
    for _ in range(limit):
        logits = reader.read_rows(unread)  # [rows, vocab]
        unread = logits.argmax(-1, keepdim=True).tolist()
        for row in going:
            steps[row].append(scorer.step(logits[row], unread[row][0], CANDIDATES))
        if not (going := {row for row in going if unread[row][0] not in model.end_tokens}):
            break
    ids = [[step.chosen.id or 0 for step in own] for own in steps]
    return [
        Output(model.text(ids[row]), row not in going, ids[row], steps[row], len(prompt))
        for row, prompt in enumerate(prompts)
    ]
