from collections.abc import Callable, Iterator
from functools import partial

from bench.decoding.lookahead import Branching, look_ahead
from bench.decoding.stream import decode, until_end
from bench.engines.model import Model
from bench.measure.context import Context
from bench.spec.series import digest
from bench.suites.loading import claim_device, open_model
from bench.suites.lookahead import answers, problems
from bench.suites.lookahead.spec import Settings
from storage.records import Detail, Params, Sample


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    model = open_model(settings, claim_device(settings, bench), bench)
    posed = problems.generate(settings.families, settings.cases, settings.seed)
    prompts = {case: _prompt(model, problem) for case, problem in posed.items()}
    model.require_room(max(map(len, prompts.values())), settings.output_tokens + max(settings.depth))
    arms: list[tuple[str, Params]] = [("greedy", {}), *(("lookahead", point) for point in settings.points())]

    def answer(case: str, point: Params, limit: int) -> list[int]:
        if point:
            branching = Branching(int(point["branches"]), int(point["depth"]), settings.temperature)
            # A seed for each problem, so that its answer does not depend on what ran before it.
            tokens = look_ahead(model, prompts[case], branching, int(digest([settings.seed, case])[:8], 16))
        else:
            tokens = decode(model.reader(), prompts[case])
        return list(until_end(tokens, model.end_tokens, limit))

    def work(case: str, limit: int) -> dict[int, Callable[[], list[int]]]:
        return {index: partial(answer, case, point, limit) for index, (_, point) in enumerate(arms)}

    bench.warm_up(list(posed), work, settings.output_tokens)
    for case, problem in bench.cases(list(posed.items()), "Problem"):
        for index, (tokens, seconds) in bench.interleave(work(case, settings.output_tokens)).items():
            arm, point = arms[index]
            output = model.text(tokens)
            found = answers.extract(problem, output)
            measured = {
                "correct": found == problem.answer,
                "unparsed": found is None,
                "cut_off": tokens[-1] not in model.end_tokens,
                "chance": problem.chance,
                "tokens": len(tokens),
                "seconds": seconds,
            }
            for metric, value in measured.items():
                yield Sample(case, arm, metric, float(value), point)
            record = {
                "prompt": problem.question,
                "output": output,
                "extracted": found,
                "expected": problem.answer,
            }
            yield Detail(case, arm, "answer", record, point)


def _prompt(model: Model, problem: problems.Problem) -> list[int]:
    return model.prompt(problem.question if model.is_chat else f"Question: {problem.question}\nAnswer:")
