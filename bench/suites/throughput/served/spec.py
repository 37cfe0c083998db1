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
        f"With `{axis}=auto`: the capacity, or 0 if no load meets the SLO. In a sweep: the highest {axis} up to "
        "which every load meets the SLO, or without an SLO the last before overload. A sweep's value raises no alert, "
        "and is unknown if no load qualifies."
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
            "Output tokens per second, of the requests that succeeded. With concurrency, the time runs from the first "
            "send to the last reply. With rate, it is the time in which the requests arrived, or in which the server "
            "was saturated if it fell behind.",
            headline=True,
        ),
        Metric(
            "user_tokens_per_s",
            "Each user's speed",
            "tokens/s",
            "higher",
            None,  # it would repeat every alert of tpot_ms
            "The output speed that one user sees: 1,000 / tpot_ms. Median.",
            headline=True,
        ),
        *_latency(
            "ttft",
            "Time to first token",
            "Time to first token: from sending the request to the first chunk with a token, which may be reasoning. "
            "Connecting is not counted.",
            headline=True,
        ),
        *_latency(
            "tpot",
            "Time per token",
            "Time per output token: the time from the first chunk to the last, divided by the tokens after the first "
            "chunk. Hidden reasoning does not count. Unknown for a reply of which a third came at once.",
            headline=True,
        ),
        *_latency(
            "chunk_gap",
            "Gap between chunks",
            "Inter-token latency: the time between two chunks, pooled over the requests. A chunk may hold several "
            "tokens.",
        ),
        *_latency(
            "e2e",
            "End-to-end time",
            "End-to-end latency: from sending the request to its last output or its finish reason.",
        ),
        *_latency(
            "scheduled_ttft",
            "First token from arrival",
            "Time to first token, counted from when the request was due. It includes any wait in the client.",
        ),
        *_latency(
            "scheduled_e2e",
            "End from arrival",
            "End-to-end latency, counted from when the request was due. It includes any wait in the client.",
        ),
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
            "Requests per second that succeeded and met the SLO. It needs max_ttft_ms, max_tpot_ms or max_e2e_ms.",
            headline=True,
            needs_any=("max_ttft_ms", "max_tpot_ms", "max_e2e_ms"),
        ),
        Metric("requests_per_s", "Requests", "requests/s", "higher", None, "Successful requests per second."),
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
        Metric(
            "within_limits_rate",
            "Within the limits",
            "share",
            "higher",
            None,
            "SLO attainment: the share of all requests that succeeded and met the SLO.",
        ),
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
            "replies that the length limit cut off, are left out. Plain text is valid where no call is required, "
            "unless it holds a call that the server did not parse. A schema's `format` is not checked.",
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
        Metric("mean_concurrency", "Requests open", "requests", None, None, "The mean number of open requests."),
        Metric(
            "mean_prompt_tokens",
            "Prompt length",
            "tokens",
            None,
            None,
            "The mean prompt length, as the server counts it.",
        ),
        Metric(
            "mean_output_tokens",
            "Output length",
            "tokens",
            None,
            None,
            "The mean reply length, as the server counts it if it does.",
        ),
        Metric(
            "cached_rate",
            "Cached",
            "share",
            None,
            None,
            "The prefix cache's hit rate: the share of prompt tokens that the server reports as cached. It includes "
            "the chat template, and the random tag in front of a file's prompts.",
        ),
        Metric(
            "client_lag_ms",
            "The client's lag",
            "ms",
            "lower",
            None,
            "How far the load generator fell behind: the 90th percentile of a timer's delay. Up to 2 ms is normal.",
        ),
        *power.METRICS,
    ),
    run="bench.suites.throughput.served.run:run",
    summarise=summarise,
    samples=(
        *("failed", "sent_s", "ended_s", "wait_ms", "ttft_ms", "first_answer_ms", "tpot_ms", "e2e_ms", "chunk_gap_ms"),
        *("prompt_tokens", "cached_tokens", "asked_tokens", "output_tokens", "chunks", "events", "estimated"),
        *("valid", "cut_off", "prompt_words", "shares_prefix", "turn", "in_session_s", "client_lag_ms", "client_cpu"),
    ),
    details=("reply", "failure"),
    finding=finding,
    breakdowns=(by_turn.TURN,),
    part_columns=by_turn.COLUMNS,
    part_intervals=("ttft_ms",),
    has_fresh_prompts=True,
)
