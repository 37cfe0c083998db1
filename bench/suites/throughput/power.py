"""The GPU's metrics, which runs in process and on launched servers share."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from bench.measure.intervals import ratio_of_sums
from bench.measure.samples import values
from bench.spec.display import point_label
from bench.spec.events import Caution
from bench.spec.suite import Finding, Metric
from storage.records import Params, Result, Sample

MIN_SECONDS = 2.0  # the energy counter moves about ten times a second
OFTEN_THROTTLED = 0.1

METRICS = (
    Metric(
        "power_w",
        "GPU power",
        "W",
        None,
        None,
        "Mean power of the NVIDIA GPUs, from their energy counters. Unknown for a point that took under 2 s.",
    ),
    Metric(
        "joules_per_token",
        "Energy per token",
        "J",
        "lower",
        "timing",
        "The GPUs' total energy per output token, idle draw and prefill included.",
    ),
    Metric("gpu_clock_mhz", "GPU clock", "MHz", None, None, "The mean SM clock."),
    Metric(
        "throttled_rate",
        "Throttled",
        "share",
        "lower",
        None,
        "The share of the time in which power or heat limited the clock.",
    ),
)


def summarise_power(samples: Sequence[Sample], arm: str, point: Params, params: Params) -> Iterator[Finding]:
    """Each reading of the meter comes with the `gpu_tokens` that were generated during it."""
    joules, seconds, tokens, clocks, throttled = (
        values(samples, f"gpu_{name}", arm, point) for name in ("joules", "seconds", "tokens", "clock_mhz", "throttled")
    )
    if joules:
        long_enough = sum(seconds) >= MIN_SECONDS and len(joules) == len(tokens)
        for metric, divisors in (("power_w", seconds), ("joules_per_token", tokens)):
            yield (
                ratio_of_sums(joules, divisors).result(metric, params)
                if long_enough
                else Result(metric, None, params=params)
            )
    if clocks:
        yield Result("gpu_clock_mhz", fmean(clocks), n=len(clocks), params=params)
    if throttled:
        yield Result("throttled_rate", share := fmean(throttled), n=len(throttled), params=params)
        if share > OFTEN_THROTTLED:
            yield Caution(f"Power or heat held the GPU's clock down {share:.0%} of the time at {point_label(params)}.")
