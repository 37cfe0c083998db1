"""The finding of a throughput run, whether it is in process, on a server or another tool's."""

from bench.spec.finding import Figure, Results, value_of, where
from bench.suites.throughput.served.capacity.results import SPEED

_AXES = ("rate", "concurrency")


def finding(results: Results) -> str:
    """The best output speed among the loads that held, with its latencies. A search states its own finding."""
    speeds = results.known("output_tokens_per_s")
    if not speeds or any(each.metric == SPEED for each in results.every):
        return ""
    held = [each for each in speeds if _held(results, each)]
    best = max(held or speeds, key=value_of)
    has_limits = any(each.metric == "within_limits_rate" for each in results.every)
    is_judged = any(each.metric.startswith("highest_") for each in results.every)  # a trace is not
    none_held = "No load is shown to meet the limits." if has_limits else "The server fell behind at every load."
    sentences = [] if held else [none_held]
    if len(speeds) == 1:
        sentences.append(f"Output speed is {results.words(best)}{where(best)}.")
    else:
        among = " within the limits" if has_limits and is_judged else " of a load that held" if held != speeds else ""
        sentences.append(f"The best output speed{among if held else ''} is {results.words(best)},{where(best)}.")
    first_token = results.at("scheduled_ttft_ms", best.params) or results.at("ttft_ms", best.params)
    if latencies := [each for each in (first_token, results.at("tpot_ms", best.params)) if each]:
        sentences.append(f"There, {results.listed(latencies)}.")
    if (errors := max(results.known("error_rate"), key=value_of, default=None)) and errors.value:
        at = "" if errors.params == best.params else where(errors)
        sentences.append(f"{results.words(errors)} of the requests failed{at}.")
    shares = (each for each in results.known("within_limits_rate") if best.params.items() <= each.params.items())
    if (within := next(shares, None)) and within.value != 1:
        sentences.append(f"{results.words(within)} of the requests{where(best)} met the limits.")
    return " ".join(sentences)


def _held(results: Results, speed: Figure) -> bool:
    """Whether the server kept up with its load, within any limits."""
    shape = {name: value for name, value in speed.params.items() if name not in _AXES}
    for axis in speed.params.keys() & _AXES:
        for highest in results.every:
            if highest.metric == f"highest_{axis}" and shape.items() <= highest.params.items():
                return float(speed.params[axis]) <= value_of(highest)
    kept_up = results.at("kept_up", speed.params)
    return not kept_up or bool(kept_up.value)
