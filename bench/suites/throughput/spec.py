from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from bench.measure.intervals import MIN_FOR_MEDIAN, median, paired_ratio
from bench.measure.samples import values
from bench.spec.common import MAX_TOKENS, RunSettings, output_tokens_setting
from bench.spec.engines import Ability
from bench.spec.events import Caution
from bench.spec.sampling import Sampling
from bench.spec.settings import Role, setting
from bench.spec.suite import Finding, Metric, Suite
from bench.suites.throughput import power
from bench.suites.throughput.finding import finding
from bench.suites.throughput.served.spec import SUITE as UNDER_LOAD
from storage.records import Params, Result, Sample

WIDE = 0.25  # an interval this wide, relative to its value, hides the changes that people look for


@dataclass(frozen=True, kw_only=True)
class Settings(Sampling, RunSettings):
    prompt_tokens: tuple[int, ...] = setting(
        (32, 128), Role.PARAMETER, "Lengths of the prompts, which are random tokens.", minimum=1, maximum=MAX_TOKENS
    )
    concurrency: tuple[int, ...] = setting((1, 4), Role.PARAMETER, "The batch size.", minimum=1, maximum=65_536)
    output_tokens: int = output_tokens_setting(16, "Tokens to generate; the end token is ignored.", minimum=2)
    method: tuple[str, ...] = setting(
        ("greedy", "sample"),
        Role.PARAMETER,
        "greedy takes the likeliest token; sample runs the full sampler.",
        choices=("greedy", "sample"),
    )
    repeats: int = setting(6, Role.INCIDENTAL, "Timed generations at each point.", minimum=1, maximum=10_000)

    def shapes(self) -> list[Params]:
        grid = product(self.prompt_tokens, self.concurrency)
        return [{"prompt_tokens": tokens, "concurrency": rows} for tokens, rows in grid]

    def largest(self) -> Params:
        return {"prompt_tokens": max(self.prompt_tokens), "concurrency": max(self.concurrency)}


def summarise(settings: Settings, samples: Sequence[Sample]) -> Iterator[Finding]:
    widest, bandwidth = 0.0, max(values(samples, "bandwidth_gb_per_s", "device", {}), default=None)
    for shape in settings.shapes():
        for method, metric in product(settings.method, ("output_tokens_per_s", "ttft_ms", "tpot_ms")):
            estimate = median(values(samples, metric, method, shape))
            yield estimate.result(metric, {**shape, "method": method})
            if metric == "output_tokens_per_s" and estimate.value and estimate.low and estimate.high:
                widest = max(widest, (estimate.high - estimate.low) / estimate.value)
        for method in settings.method:
            params = {**shape, "method": method}
            used = [read / bandwidth for read in values(samples, "read_gb_per_s", method, shape) if bandwidth]
            yield median(used).result("bandwidth_use", params)
            yield from power.summarise_power(samples, method, shape, params)
        if len(settings.method) == 2:
            sampled, greedy = (values(samples, "tpot_ms", method, shape) for method in ("sample", "greedy"))
            yield paired_ratio(sampled, greedy).result("sampling_cost", shape)
    for metric, point in (("peak_memory_mb", settings.largest()), ("bandwidth_gb_per_s", {})):
        measured = values(samples, metric, "device", point)
        yield Result(metric, max(measured, default=None), n=len(measured), params=point)
    if settings.repeats < MIN_FOR_MEDIAN:
        yield Caution(f"Too small for a verdict: a median's interval needs repeats of {MIN_FOR_MEDIAN} or more.")
    elif widest > WIDE:
        yield Caution(
            f"Too small for a verdict on small changes: an interval of tokens/s spans {widest:.0%} of its "
            "value. Raise repeats, or quiet the machine."
        )


SUITE = Suite(
    name="throughput",
    question="How fast does the model read and generate?",
    version=1,
    settings=Settings,
    common=("model", "dtype", "prompt_tokens", "output_tokens", "concurrency", "method"),
    needs=(Ability.LOGITS,),
    metrics=(
        Metric(
            "output_tokens_per_s",
            "Output speed",
            "tokens/s",
            "higher",
            "timing",
            "Output tokens of the whole batch per second, prefill included. Median.",
            headline=True,
        ),
        Metric(
            "ttft_ms",
            "Time to first token",
            "ms",
            "lower",
            "timing",
            "Time to first token: from the prompt's token ids to the batch's first tokens on the host. Median.",
            headline=True,
        ),
        Metric(
            "tpot_ms",
            "Time per token",
            "ms",
            "lower",
            "timing",
            "Time per output token: (total time – time to first token) / (output tokens – 1). Median.",
            headline=True,
        ),
        Metric(
            "sampling_cost",
            "Cost of sampling",
            "x",
            "lower",
            "timing",
            "Time per token with sampling, divided by that of greedy decoding. Geometric mean of interleaved pairs.",
        ),
        Metric(
            "bandwidth_use",
            "Bandwidth used",
            "share",
            "higher",
            None,  # it would repeat every alert of tpot_ms
            "Memory bandwidth utilisation: the bytes of weights and KV cache that decoding reads per second, divided "
            "by the device's measured bandwidth. Median. Unknown for mixtures of experts and multimodal models; over "
            "1 if the model fits in a CPU or GPU cache.",
        ),
        Metric(
            "bandwidth_gb_per_s",
            "Memory bandwidth",
            "GB/s",
            "higher",
            None,
            "The device's measured memory bandwidth: the fastest of twelve reads of a 1 GiB buffer, six before the "
            "run and six after.",
        ),
        Metric(
            "peak_memory_mb",
            "Peak memory",
            "MB",
            "lower",
            "timing",
            "Peak memory after loading, weights included. On CUDA it counts torch's tensors, and on a Linux CPU the "
            "whole process. Elsewhere it is unknown.",
        ),
        *power.METRICS,
    ),
    run="bench.suites.throughput.run:run",
    summarise=summarise,
    samples=("ttft_ms", "tpot_ms", "output_tokens_per_s", "read_gb_per_s", "peak_memory_mb", "bandwidth_gb_per_s"),
    details=("generation",),
    finding=finding,
    served=UNDER_LOAD,
)
