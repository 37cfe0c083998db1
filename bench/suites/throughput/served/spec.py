from collections.abc import Iterator

from bench.spec.engines import Ability
from bench.spec.suite import Metric, Suite
from bench.suites.throughput import power
from bench.suites.throughput.finding import finding
from bench.suites.throughput.served import by_turn
from bench.suites.throughput.served.capacity.results import SEARCHED, SPEED
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.summary import TAILS, summarise


def _latency(name: str, label: str, definition: str, *, headline: bool = False) -> Iterator[Metric]:
    yield Metric(f"{name}_ms", label, "ms", "lower", "timing", f"{definition} Median.", headline=headline)
    for tail in TAILS:
        fewest = 100 // (100 - tail)
        words = f"The {tail}th percentile of `{name}_ms`. Unknown with fewer than {fewest} values."
        yield Metric(
            f"{name}_p{tail}_ms",
            f"{label}, p{tail}",
            "ms",
            "lower",
            "timing" if tail == 95 else None,
            words,
            guard="tail" if tail == 95 and name in ("ttft", "tpot", "e2e") else None,
            percentile=(f"{name}_ms", tail),
        )


def _highest(axis: str, unit: str) -> Metric:
    definition = (
        f"With `{axis}=auto`: the [capacity](capacity.md), which is 0 if no load meets the limits. Otherwise the "
        f"highest {axis} of the sweep up to which every one meets them, which raises no alert, and is unknown if none "
        "does. A sweep without limits gives it when a load is overloaded."
    )
    label = f"Highest {axis} within the limits"
    return Metric(
        f"highest_{axis}",
        label,
        unit,
        "higher",
        "timing",
        definition,
        headline=True,
        guard="capacity",
        alerts_with=SEARCHED,  # that of a sweep depends on which loads were listed
    )


SUITE = Suite(
    name="throughput",
    question="How much load does the server take, and what does each user see?",
    version=1,
    settings=Settings,
    common=(
        "concurrency",
        "rate",
        "requests",
        "duration_s",
        "prompt_tokens",
        "output_tokens",
        "model",
        "prompts",
        "trace",
        "max_ttft_ms",
        "max_tpot_ms",
        "max_e2e_ms",
    ),
    needs=(Ability.REQUESTS,),
    metrics=(
        Metric(
            "output_tokens_per_s",
            "Output speed",
            "tokens/s",
            "higher",
            "timing",
            "Output tokens of the requests that succeeded, over the time in which the load was in force.",
            headline=True,
        ),
        Metric(
            "user_tokens_per_s",
            "Each user's speed",
            "tokens/s",
            "higher",
            None,  # it would repeat every alert of tpot_ms
            "1,000 / time per token. Median.",
            headline=True,
        ),
        *_latency(
            "ttft",
            "Time to first token",
            "From writing the request to its first chunk with a token, which may be reasoning.",
            headline=True,
        ),
        *_latency(
            "tpot",
            "Time per token",
            "The time from the first chunk to the last, over the tokens after the first chunk. Hidden reasoning does "
            "not count. Unknown for a reply of which a third came at once.",
            headline=True,
        ),
        *_latency("chunk_gap", "Gap between chunks", "Pooled over the requests. A chunk may hold several tokens."),
        *_latency("e2e", "End-to-end time", "From writing the request to its last output or its reason to finish."),
        *_latency("scheduled_ttft", "First token from arrival", "Time to first token plus the wait to send, if any."),
        *_latency("scheduled_e2e", "End from arrival", "End-to-end time plus the wait to send, if any."),
        Metric(
            "first_answer_ms",
            "Time to the answer",
            "ms",
            "lower",
            "timing",
            "For a model that reasons: until the first output that is not reasoning. Median; unknown unless every "
            "reply got that far.",
        ),
        Metric(
            "goodput_per_s",
            "Goodput",
            "requests/s",
            "higher",
            "timing",
            "Requests that succeeded within every stated limit, a second. Without a limit there is none.",
            headline=True,
            needs_any=("max_ttft_ms", "max_tpot_ms", "max_e2e_ms"),
        ),
        Metric("requests_per_s", "Requests", "requests/s", "higher", None, "Those that succeeded, a second."),
        Metric(
            "kept_up",
            "Kept up",
            "share",
            "higher",
            "timing",
            "With rate: 1 if the server kept up with the arrivals, and 0 if its queue grew. Then the load has no "
            "latencies and no goodput. Unknown if the run is too short to tell.",
            needs_any=("rate",),
            guard="capacity",
        ),
        Metric("within_limits_rate", "Within the limits", "share", "higher", None, "Those requests, out of all."),
        _highest("concurrency", "users"),
        _highest("rate", "requests/s"),
        Metric(
            SPEED,
            "Output speed at capacity",
            "tokens/s",
            "higher",
            "timing",
            "With `rate=auto` or `concurrency=auto`: output tokens a second at the load that the search found.",
            headline=True,
            needs_any=(SEARCHED,),
            guard="capacity",
        ),
        Metric(
            "error_rate",
            "Errors",
            "share",
            "lower",
            "timing",  # every run has other requests, and load is what makes them fail
            "Requests that failed: an HTTP error, an error in the stream, a cut or filtered reply, no output or a "
            "time-out.",
            headline=True,
            guard="errors",
        ),
        Metric(
            "valid_rate",
            "Valid replies",
            "share",
            "higher",
            "timing",  # every run has other prompts, so it varies as a timing does
            "Of the replies to requests with tools or a JSON schema, those that parse and match. Failed requests, and "
            "replies that the length limit cut off, are left out.",
            headline=True,
            guard="errors",
            is_of_outputs=True,
        ),
        Metric(
            "cut_off_rate",
            "Cut off",
            "share",
            "lower",
            "timing",
            "Of the replies to requests with tools or a JSON schema, those that the length limit cut off.",
            headline=True,
            guard="errors",
            is_of_outputs=True,
        ),
        Metric("mean_concurrency", "Requests open", "requests", None, None, "The mean over the time measured."),
        Metric("mean_prompt_tokens", "Prompt length", "tokens", None, None, "The mean, by the server's count."),
        Metric("mean_output_tokens", "Output length", "tokens", None, None, "The mean, by the server's count if any."),
        Metric("cached_rate", "Cached", "share", None, None, "Prompt tokens that the server says it had cached."),
        Metric(
            "client_lag_ms",
            "The client's lag",
            "ms",
            "lower",
            None,
            "How late Inferwatch itself noticed things: the 90th percentile of the delay of a timer. Up to 2 ms is "
            "the timer's own.",
        ),
        *power.METRICS,
    ),
    run="bench.suites.throughput.served.run:run",
    summarise=summarise,
    finding=finding,
    breakdowns=(by_turn.TURN,),
    part_columns=by_turn.COLUMNS,
    part_intervals=("ttft_ms",),
    has_fresh_prompts=True,
)
