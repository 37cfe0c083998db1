import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice, product

from bench.decoding.sampler import Sampler, banned_tokens
from bench.decoding.stream import Pick, decode_rows, most_likely
from bench.engines import memory
from bench.engines.device import Placement
from bench.engines.model import Model
from bench.measure.context import Context
from bench.measure.power import Meter
from bench.suites.loading import claim_device, open_model
from bench.suites.throughput.spec import Settings
from storage.records import Detail, Params, Sample


@dataclass(frozen=True)
class Generation:
    steps: list[list[int]]  # each step's tokens
    times: list[float]  # and its seconds since the start
    cache_bytes: float | None  # that a step read, on average
    readings: dict[str, float]


def run(settings: Settings, bench: Context) -> Iterator[Sample | Detail]:
    placement = claim_device(settings, bench)
    yield from _bandwidth(placement, "before")
    meter = Meter(bench.measured_gpus, bench.warn)
    bench.facts(meter.facts())
    model = open_model(settings, placement, bench)
    weights, has_peak = memory.weight_bytes(model), memory.reset_peak(placement)
    model.require_room(max(settings.prompt_tokens), settings.output_tokens)
    banned, rng = banned_tokens(model), random.Random(settings.seed)

    def arms(shape: Params, steps: int) -> dict[str, Callable[[], Generation]]:
        length, rows = int(shape["prompt_tokens"]), int(shape["concurrency"])
        prompts = [rng.choices(model.ordinary_tokens, k=length) for _ in range(rows)]
        picks: dict[str, Pick] = {
            "greedy": most_likely,
            "sample": Sampler(settings, banned, rng.getrandbits(32)),
        }
        return {
            arm: partial(_generate, model, prompts, picks[arm], steps, bench.clock, meter) for arm in settings.method
        }

    bench.warm_up(settings.shapes(), arms, settings.output_tokens)
    # Each repeat visits every shape, so that a slow spell of the machine is not put down to one of them.
    for repeat, shape in bench.cases(list(product(range(settings.repeats), settings.shapes())), "Batch"):
        case = f"repeat-{repeat + 1}"
        for arm, (generation, _) in bench.interleave(arms(shape, settings.output_tokens)).items():
            times, tokens = generation.times, sum(map(len, generation.steps))
            step_seconds = (times[-1] - times[0]) / (len(times) - 1)
            measured = {
                "ttft_ms": 1000 * times[0],
                "tpot_ms": 1000 * step_seconds,
                "output_tokens_per_s": tokens / times[-1],
            }
            if weights and generation.cache_bytes:
                measured["read_gb_per_s"] = (weights + generation.cache_bytes) / step_seconds / 1e9
            if generation.readings:
                measured |= {**generation.readings, "gpu_tokens": tokens}
            yield from (Sample(case, arm, metric, value, shape) for metric, value in measured.items())
            timeline = {"token_ms": [round(1000 * seconds, 3) for seconds in times]}
            first_output = model.text([step[0] for step in generation.steps])
            yield Detail(case, arm, "generation", {**timeline, "first_output": first_output}, shape)
    if has_peak:
        yield Sample("all", "device", "peak_memory_mb", memory.peak_bytes(placement) / 1e6, settings.largest())
    yield from _bandwidth(placement, "after")


def _bandwidth(placement: Placement, case: str) -> Iterator[Sample]:
    """Measures the memory bandwidth. A run does so at both ends, since one busy moment would halve the figure."""
    if bandwidth := memory.read_bandwidth(placement):
        yield Sample(case, "device", "bandwidth_gb_per_s", bandwidth / 1e9)


def _generate(
    model: Model, prompts: list[list[int]], pick: Pick, limit: int, clock: Callable[[], float], meter: Meter
) -> Generation:
    steps, times, reader = [], [], model.reader()
    with meter.reading() as readings:
        start = clock()
        for tokens in islice(decode_rows(reader, prompts, pick), limit):  # on the host, so the device is done
            times.append(clock() - start)
            steps.append(tokens)
    at_end, mean_length = reader.cache_bytes(), len(prompts[0]) + limit / 2
    return Generation(steps, times, at_end and at_end * mean_length / reader.length, readings)
