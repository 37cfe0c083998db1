from collections.abc import Iterator, Mapping, Sequence

from bench.decoding.answers import Written, write
from bench.decoding.lookahead import Branching
from bench.engines.compat import takes_any_mask
from bench.measure.context import Context
from bench.suites.loading import claim_device, open_model
from bench.suites.lookahead.contest import contest
from bench.suites.lookahead.settings import GREEDY, Arm
from bench.suites.lookahead.spec import Settings
from bench.suites.problems.in_process import encode_prompts, read_output
from bench.suites.problems.marking import Attempt
from bench.suites.problems.posing import pose
from storage.records import Detail, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    model = open_model(settings, claim_device(settings, bench), bench)
    problems = pose(settings, bench)
    prompts = encode_prompts(model, settings, problems, spare=max(settings.depth))
    if not takes_any_mask(model.module):
        bench.warn(
            "With this model or attention kernel, every token needs a call of its own. Accuracy and forward passes "
            "are right, but the seconds overstate what looking ahead and voting cost."
        )

    def answer(arm: Arm, seeds: Mapping[str, Sequence[int]], limit: int) -> list[Written]:
        shape = (arm.point["branches"], arm.point["depth"]) if arm.method == "lookahead" else (1, 1)
        branching = None if arm == GREEDY else Branching(int(shape[0]), int(shape[1]), settings.temperature)
        *_, written = write(model, [prompts[case] for case in seeds], list(seeds.values()), branching, limit)
        return written

    def read(case: str, written: Written) -> Attempt:
        return Attempt(
            [read_output(model, prompts[case], tokens) for tokens in written.answers],
            # The prompt's pass gives the first token.
            {"tokens": sum(map(len, written.answers)), "passes": 1 + written.passes, "calls": 1 + written.calls},
        )

    yield from contest(settings, bench, problems, answer, read, is_chat=model.is_chat)
