from collections.abc import Iterator

from bench.decoding.answers import write
from bench.measure.context import Context
from bench.suites.accuracy.answering import Reply, mark_all, pose_by_content
from bench.suites.accuracy.spec import Settings
from bench.suites.loading import claim_device, open_model
from bench.suites.problems.in_process import encode_prompts, read_output
from bench.suites.problems.posing import in_batches
from storage.records import Detail, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    model = open_model(settings, claim_device(settings, bench), bench)
    problems = pose_by_content(settings, bench)
    prompts = encode_prompts(model, settings, problems)

    def replies() -> Iterator[Reply]:
        for batch in bench.cases(in_batches(settings, problems), f"{len(problems)} problems, batch"):
            *_, written = write(model, [prompts[case] for case in batch], [[0]] * len(batch), None, settings.limit)
            for case, each in zip(batch, written, strict=True):
                yield case, read_output(model, prompts[case], each.answers[0]), len(each.answers[0])

    yield from mark_all(settings, bench, problems, replies(), is_chat=model.is_chat)
