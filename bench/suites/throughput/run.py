import random
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, product

from bench.decoding.sampler import Sampler, banned_tokens
from bench.decoding.stream import Pick, decode_rows, most_likely
from bench.engines.model import Model
from bench.measure.context import Context
from bench.suites.loading import claim_device, open_model
from bench.suites.throughput.spec import Settings
from storage.records import Detail, Params, Sample

Generation = tuple[list[list[int]], list[float]]  # each step's tokens, and its seconds since the start


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    model = open_model(settings, claim_device(settings, bench), bench)
    model.require_room(max(settings.prompt_tokens), settings.output_tokens)
    banned, rng = banned_tokens(model), random.Random(settings.seed)

    def arms(shape: Params, steps: int) -> dict[str, Callable[[], Generation]]:
        length, rows = int(shape["prompt_tokens"]), int(shape["concurrency"])
        prompts = [rng.choices(model.ordinary_tokens, k=length) for _ in range(rows)]
        picks: dict[str, Pick] = {
            "greedy": most_likely,
            "sample": Sampler(settings, banned, rng.getrandbits(32)),
        }
        return {arm: partial(_generate, model, prompts, picks[arm], steps, bench.clock) for arm in settings.method}

    bench.warm_up(settings.shapes(), arms, settings.output_tokens)
    # Each repeat visits every shape, so that a slow spell of the machine is not put down to one of them.
    for repeat, shape in bench.cases(list(product(range(settings.repeats), settings.shapes())), "Batch"):
        case = f"repeat-{repeat + 1}"
        for arm, ((steps, times), _) in bench.interleave(arms(shape, settings.output_tokens)).items():
            yield Sample(case, arm, "ttft_ms", 1000 * times[0], shape)
            yield Sample(case, arm, "tpot_ms", 1000 * (times[-1] - times[0]) / (len(times) - 1), shape)
            yield Sample(case, arm, "output_tokens_per_s", sum(map(len, steps)) / times[-1], shape)
            timeline = {"token_ms": [round(1000 * seconds, 3) for seconds in times]}
            first_output = model.text([tokens[0] for tokens in steps])
            yield Detail(case, arm, "generation", {**timeline, "first_output": first_output}, shape)


def _generate(model: Model, prompts: list[list[int]], pick: Pick, limit: int, clock: Callable[[], float]) -> Generation:
    steps, times, start = [], [], clock()
    for tokens in islice(decode_rows(model.reader(), prompts, pick), limit):  # on the host, so the device is done
        times.append(clock() - start)
        steps.append(tokens)
    return steps, times
