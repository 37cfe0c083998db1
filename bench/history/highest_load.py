"""What load a throughput run shows its hardware to take, and what a token costs there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bench.suites.throughput.served.capacity.results import SEARCHED, SPEED
from storage.records import Params, Result, Run

KEEPS_UP = 0.9  # of the rate that was sent
_LOADS = ("concurrency", "rate")


@dataclass(frozen=True)
class Capacity:
    shape: Params  # the rest of the point, such as the prompts' length
    limits: Params  # none: this is merely the fastest load that was tried
    load: Params  # none: even the lightest load missed the limits
    is_top_of_sweep: bool
    speed: Result | None  # output tokens a second, at that load
    searched: Result | None = None  # the load with its interval, if a search found it


def capacities(results: Sequence[Result]) -> Iterator[Capacity]:
    """One for each search or sweep of the load. The suite's result `highest_rate` or `highest_concurrency` decides.

    A trace is no sweep, and shows no capacity.
    """
    yield from _of_searches(results)
    yield from _of_sweeps(results)


def _of_searches(results: Sequence[Result]) -> Iterator[Capacity]:
    for speed in (each for each in results if each.metric == SPEED):
        highest = next(each for each in results if each.metric.startswith("highest_") and each.params == speed.params)
        if highest.value is not None:
            limits = {name: value for name, value in speed.params.items() if name.startswith(("max_", "min_"))}
            shape = {name: value for name, value in speed.params.items() if name not in (*limits, SEARCHED)}
            axis = highest.metric.removeprefix("highest_")
            load: Params = {axis: highest.value if axis == "rate" else int(highest.value)} if highest.value else {}
            yield Capacity(shape, limits, load, highest.ci_high is None, speed if speed.value else None, highest)


def _of_sweeps(results: Sequence[Result]) -> Iterator[Capacity]:
    sweeps: dict[tuple[tuple[str, str | float], ...], list[Result]] = {}
    for each in results:
        is_of_sweep = "time_scale" not in each.params and not each.params.keys().isdisjoint(_LOADS)
        if each.metric == "output_tokens_per_s" and each.value is not None and is_of_sweep:
            sweeps.setdefault(tuple(item for item in each.params.items() if item[0] not in _LOADS), []).append(each)
    for key, speeds in sweeps.items():
        shape, axis = dict(key), "rate" if "rate" in speeds[0].params else "concurrency"
        own = [each for each in results if shape.items() <= each.params.items()]
        top = max(float(each.params[axis]) for each in own if axis in each.params)  # overloaded loads count too
        if highest := next((each for each in own if each.metric == f"highest_{axis}"), None):
            limits = {name: value for name, value in highest.params.items() if name not in shape}
            speed = next((each for each in speeds if each.params[axis] == highest.value), None)
            is_top = bool(speed) and highest.value == top
            yield Capacity(shape, limits, {axis: speed.params[axis]} if speed else {}, is_top, speed)
        else:  # the suite gives none for a run in process, or for one with neither limits nor an overload
            speed = max(speeds, key=lambda each: each.value or 0)
            sent = load = speed.params[axis]
            if axis == "rate":  # nothing has shown that the server kept up with it
                # Runs from before there was requests_per_s stored it as a goodput without limits.
                names = ("requests_per_s", "goodput_per_s")
                served = (each.value for each in own if each.metric in names and each.params == speed.params)
                load = min(float(sent), next(served, None) or 0.0)
            yield Capacity(shape, {}, {axis: load}, sent == top and float(load) >= KEEPS_UP * top, speed)


def hourly_price(run: Run, prices: Mapping[str, float]) -> float | None:
    """The price of the run's server, or else of its hardware."""
    return prices.get(run.settings.get("server") or "", prices.get(run.hardware or ""))


def cost_per_million(price: float, tokens_per_s: float | None) -> float | None:
    return price / 3600 / tokens_per_s * 1e6 if tokens_per_s else None
