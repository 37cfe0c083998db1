import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from bench.spec.common import MAX_REQUESTS, MAX_TOKENS
from bench.spec.errors import InputError, at
from bench.spec.schemas import expected_by
from bench.spec.servers import MAX_CONCURRENCY, ServedSettings
from bench.spec.settings import AUTO, Auto, Role, setting
from bench.suites.throughput.served.loads import OF_SEARCH
from bench.suites.throughput.served.traffic.sampling import longest
from storage.records import Params

MIN_REQUESTS = 20  # the fewest that have a 95th percentile
REQUESTS_PER_USER = 5
USUAL_TOKENS = 64
ARRIVAL_SECONDS = 20
FEWEST_TO_GIVE_UP = 100  # requests, of which too many must fail before a load that only its time bounds is given up
TIMEOUT_SHARE = 0.9  # of timeout_s, which a trace may take. The rest is for starting and for the last replies.
LOWEST_RATE, HIGHEST_RATE = 0.001, 10_000
MAX_PROMPT_TOKENS = 50_000_000  # of one point, whose requests are all built before it starts


def _limit(what: str) -> float:
    return setting(0.0, Role.PARAMETER, f"The SLO for {what}. 0: none.", minimum=0)


def _deviation(what: str) -> float:
    help = f"The standard deviation of {what}. 0: all are equal."
    return setting(0.0, Role.IDENTITY, help, minimum=0, maximum=MAX_TOKENS, neutral=0.0)


@dataclass(frozen=True, kw_only=True)
class Settings(ServedSettings):
    concurrency: tuple[int | Auto, ...] = setting(
        (),
        Role.PARAMETER,
        "Closed-loop users: each sends a request when its last one ends. auto searches for the most users that meet "
        "the SLO. Empty: 1 and 4. With rate or trace, a cap on open requests.",
        minimum=1,
        maximum=MAX_CONCURRENCY,
    )
    rate: tuple[float | Auto, ...] = setting(
        (),
        Role.PARAMETER,
        "Open-loop load: requests per second, as Poisson arrivals. Each turn of a conversation is a request. auto "
        "searches for the highest rate that meets the SLO.",
        minimum=LOWEST_RATE,
        maximum=HIGHEST_RATE,
    )
    requests: int = setting(
        0,
        Role.INCIDENTAL,
        f"Requests at each point. 0: {REQUESTS_PER_USER} for each user, or {ARRIVAL_SECONDS} s of arrivals, and at "
        f"least {MIN_REQUESTS}.",
        minimum=0,
        maximum=MAX_REQUESTS,
    )
    duration_s: float = setting(
        0.0,
        Role.INCIDENTAL,
        "Send requests for this many seconds at each load, then wait for the replies. With requests, whichever ends "
        "first. With trace, replay only this long. 0: no limit.",
        minimum=0,
        maximum=86_400,
    )
    prompt_tokens: tuple[int, ...] = setting(
        (128,), Role.PARAMETER, "Lengths of synthetic prompts, the template included.", minimum=1, maximum=MAX_TOKENS
    )
    output_tokens: int | Auto = setting(  # noqa: RUF009  # the value is immutable
        AUTO,
        Role.IDENTITY,
        "Tokens to ask for, where a row gives no length. auto: about as many as its recorded reply has, or else "
        f"{USUAL_TOKENS}.",
        minimum=1,
        maximum=MAX_TOKENS,
    )
    prompt_tokens_stdev: float = _deviation("synthetic prompts' lengths, around prompt_tokens")
    output_tokens_stdev: float = _deviation("the tokens to ask for, around output_tokens")
    length_distribution: str = setting(
        "lognormal",
        Role.IDENTITY,
        "The distribution of lengths, if a standard deviation is set. Lengths are its evenly spaced quantiles, so "
        "every load has the same mix. They are cut at 6 (lognormal), 3 (normal) or 2 (uniform) standard deviations "
        "above the mean.",
        choices=("lognormal", "normal", "uniform"),
        neutral="lognormal",
    )
    prompts: str = setting(
        "",
        Role.IDENTITY,
        "A file of prompts, messages, an OpenAI batch, ShareGPT, turns or token ids. Empty: synthetic prompts. If the "
        "file has more rows than a load takes, seed picks the sample, and another seed starts new series.",
        reach="requests",
    )
    think_s: float = setting(
        0.0,
        Role.IDENTITY,
        "Think time: the seconds between a reply and the conversation's next turn.",
        minimum=0,
        maximum=3600,
        neutral=0.0,
    )
    trace: str = setting(
        "",
        Role.IDENTITY,
        "A file of requests to replay at their recorded times: a Mooncake, Azure or BurstGPT trace, or a log with "
        "timestamps.",
        reach="trace",
        neutral="",
    )
    time_scale: float = setting(
        1.0,
        Role.PARAMETER,
        "The speed of the replay: 2 is twice as fast, and 0.5 half as fast. Each value has its own series.",
        minimum=0.001,
        maximum=1e6,
    )
    max_ttft_ms: float = _limit("time to first token, counted from when the request was due")
    max_tpot_ms: float = _limit("time per output token")
    max_e2e_ms: float = _limit("end-to-end latency, counted from when the request was due")
    min_within_limits: float = setting(
        0.95,
        Role.PARAMETER,
        "SLO attainment: a load meets the SLO when this share of its requests are within all of its limits.",
        minimum=0.01,
        maximum=1,
    )
    shared_prefix_tokens: int = setting(
        0,
        Role.IDENTITY,
        "The length of a prefix that all prompts share, to exercise the prefix cache. Each load gets a new one.",
        minimum=0,
        maximum=MAX_TOKENS,
    )
    ignore_eos: bool = setting(
        True,
        Role.IDENTITY,
        "Ask the server to ignore the end token, so that replies have the length asked for. It is not sent with "
        "tools or a JSON schema.",
    )
    temperature: float = setting(0.0, Role.IDENTITY, "The sampling temperature. 0 is greedy.", minimum=0, maximum=100)
    max_error_rate: float = setting(
        0.1,
        Role.INCIDENTAL,
        "A load counts as overloaded when more than this share of its requests fail, and no heavier load is sent. "
        "With trace, the run then fails.",
        minimum=0,
        maximum=0.99,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.prompts:  # only a file has recorded replies
            object.__setattr__(self, "output_tokens", self.usual_tokens)
        self._check_trace()
        self._check_sources()
        with at("extra_body"):
            expected_by(json.loads(self.extra_body or "{}"))
        if self.duration_s >= self.timeout_s:
            raise InputError(
                f"the run would be stopped after timeout_s, {self.timeout_s:g} s. Raise that, or lower duration_s.",
                field="duration_s",
            )
        if (self.rate or self.trace) and AUTO in self.concurrency:
            other = "rate" if self.rate else "trace"
            raise InputError(
                f"concurrency=auto searches over users, and {other} sends arrivals in their place. Leave one out.",
                field="concurrency",
            )
        if not self.rate and not self.trace and 0 < self.requests < (users := self.most_at_once()):
            raise InputError(
                f"{self.requests} requests cannot keep {users} users busy. Raise requests, or leave it out.",
                field="requests",
            )
        if not self.prompts and self.shared_prefix_tokens >= min(self.prompt_tokens):
            raise InputError(
                "shared_prefix_tokens is a part of prompt_tokens, so it must be less than that.",
                field="shared_prefix_tokens",
            )
        for point in self.points(MAX_CONCURRENCY):
            if (self.requests if self.is_search else self.requests_at(point)) > self.most_requests(point):
                raise InputError(
                    f"a point may send {MAX_PROMPT_TOKENS:,} prompt tokens. Lower requests.", field="requests"
                )

    def _check_trace(self) -> None:
        if not self.trace and self.time_scale != 1:
            raise InputError("time_scale is the speed of a trace. Give trace, or leave it out.", field="time_scale")
        for name in ("prompts", "rate", "shared_prefix_tokens") if self.trace else ():
            if getattr(self, name):
                raise InputError(f"a trace has its own prompts and times. Leave out {name}.", field=name)
        if self.trace and self.concurrency[1:]:
            raise InputError(
                "with a trace, concurrency is a cap on open requests. Give one value.", field="concurrency"
            )

    def _check_sources(self) -> None:
        """A setting that the run's traffic would ignore is refused."""
        has_file = bool(self.prompts or self.trace)
        if self.think_s and not has_file:
            raise InputError("think_s is the pause in a conversation. Give a file of them as prompts.", field="think_s")
        if self.prompt_tokens_stdev and has_file:
            raise InputError("a file's prompts have their own lengths. Leave it out.", field="prompt_tokens_stdev")
        if self.output_tokens_stdev and self.trace:
            raise InputError("a trace has its own lengths. Leave it out.", field="output_tokens_stdev")

    def bounds_of(self, name: str) -> dict[str, float]:
        seconds = (self.duration_s or TIMEOUT_SHARE * self.timeout_s) * self.time_scale
        return {"seconds": seconds, "most": self.requests or MAX_REQUESTS} if name == "trace" else {}

    def most_at_once(self) -> int:
        return max((each for each in self.concurrency if each != AUTO), default=1)

    @property
    def is_search(self) -> bool:
        return AUTO in (*self.rate, *self.concurrency)

    @property
    def usual_tokens(self) -> int:
        """To ask for, where the traffic has no length of its own."""
        return USUAL_TOKENS if self.output_tokens == AUTO else self.output_tokens

    def most_requests(self, point: Params) -> int:
        tokens = int(point.get("prompt_tokens", self.shared_prefix_tokens))
        return min(MAX_REQUESTS, MAX_PROMPT_TOKENS // max(tokens, 1))

    def longest_request(self) -> int:
        if self.trace or self.prompts:  # their rows may have lengths of their own
            return 0
        prompt = longest(max(self.prompt_tokens), self.prompt_tokens_stdev, self.length_distribution)
        return prompt + longest(self.usual_tokens, self.output_tokens_stdev, self.length_distribution)

    def points(self, max_concurrency: int) -> list[Params]:
        """The lightest load first. A search has one point, whose load is auto."""
        if self.trace:
            speed: Params = {"time_scale": self.time_scale}
            return [speed | {"concurrency": cap} for cap in self.concurrency] or [speed]
        usual = () if self.rate else {1, min(4, max_concurrency, self.requests or 4)}
        axes: dict[str, Sequence[float | str]] = {
            "prompt_tokens": [] if self.prompts else list(self.prompt_tokens),
            "concurrency": sorted(self.concurrency or usual),
            "rate": sorted(self.rate),
        }
        swept = {name: axis for name, axis in axes.items() if axis}
        return [dict(zip(swept, point, strict=True)) for point in product(*swept.values())]

    @property
    def axis(self) -> str:
        """The parameter along which the load grows."""
        return "rate" if self.rate else "concurrency"

    def sweep_of(self, point: Params) -> Params:
        """What the points of its sweep have in common."""
        return {name: value for name, value in point.items() if name not in (self.axis, *OF_SEARCH)}

    def tolerated_failures(self, point: Params, requests: int = 0) -> int:
        """`requests` are how many the load has had, which counts where the settings do not tell its size."""
        if self.is_search:  # which may end a load early
            requests = requests or self.requests_at(point)
        elif not self.trace:
            planned = self.requests_at(point)
            requests = (requests or min(planned, FEWEST_TO_GIVE_UP)) if self.is_timed(point) else max(planned, requests)
        return int(round(self.max_error_rate * requests, 9))

    def is_timed(self, point: Params) -> bool:
        """Whether users go on until duration_s has passed, so that the number of requests is only known afterwards."""
        return bool(self.duration_s) and point.keys().isdisjoint({"rate", "time_scale", "step"})

    def requests_at(self, point: Params) -> int:
        """For a trace and for users who go on for duration_s, this is the most that are sent."""
        if "requests" in point:  # a search chose it
            return int(point["requests"])
        most = self.requests or MAX_REQUESTS
        if self.duration_s and "rate" in point:
            return min(most, math.ceil(round(self.duration_s * float(point["rate"]), 9)))
        if self.is_timed(point):
            return min(most, MAX_PROMPT_TOKENS // int(point.get("prompt_tokens", self.shared_prefix_tokens or 1)))
        if self.requests or self.trace:
            return most
        if self.rate:
            return min(MAX_REQUESTS, max(MIN_REQUESTS, math.ceil(ARRIVAL_SECONDS * float(point["rate"]))))
        users = int(point["concurrency"])
        return users * max(REQUESTS_PER_USER, math.ceil(MIN_REQUESTS / users))

    def limits(self) -> dict[str, float]:
        named = {"max_ttft_ms": self.max_ttft_ms, "max_tpot_ms": self.max_tpot_ms, "max_e2e_ms": self.max_e2e_ms}
        return {name: limit for name, limit in named.items() if limit}
