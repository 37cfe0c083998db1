"""Ends a load as soon as it is known to be too much, so that the server is not left overloaded."""

import math
from bisect import bisect_right
from dataclasses import dataclass, field

from bench.engines.servers.reply import Reply
from bench.suites.throughput.served.loads import RequestSamples
from bench.suites.throughput.served.records import measures
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.slo import is_good

# A load is given up at this many times the misses that the whole of it may have. Giving up at the first miss too many
# would leave a load near the edge unmeasured.
MISSES_FACTOR, FEWEST_MISSES = 3, 3
# Times the root of the number of arrivals: what a full server's backlog may grow by chance. A search recovers from a
# load that was given up in error, and a sweep would raise an alert.
SEARCH_BACKLOG, SWEEP_BACKLOG = 3, 5
FILLING_REPLIES = 5
GROSS_OVERLOAD = 0.4  # requests that end, for each that arrives
UNSEEN_LENGTH = 4  # where replies end by themselves, a long one may have this many times the tokens of any so far
STALLED = 10  # times what a request takes on the idle server


@dataclass
class Brake:
    """It is told of each request as it arrives and as it ends, in the order of time.

    A growing backlog ends any load of a stated rate. Only a search also gives up a load that misses the limits.
    """

    settings: Settings
    requests: int  # that the load is to have
    idle_reply_s: float  # of a typical request
    long_tokens: int = 0  # that the load's long replies are asked for
    has_piled_up: bool = False
    _misses: int = 0
    _tokens: float = 0  # of the replies so far
    _natural_tokens: int = 0  # the most of a reply that ended before its limit
    _limited: int = 0  # replies that reached their limit, less those that did not
    _arrived: list[float] = field(default_factory=list)
    _ended: list[float] = field(default_factory=list)
    _replying_s: list[float] = field(default_factory=list)  # a running total

    def arrived(self, now: float) -> bool:
        self._arrived.append(max([now, *self._arrived[-1:]]))
        self.has_piled_up = self.has_piled_up or (bool(self.settings.rate) and self._backlog_grows(now))
        return self.is_on()

    def replied(self, reply: Reply) -> bool:
        if not reply.error:
            self._limited += 1 if reply.reached_limit else -1
        if not reply.error and not reply.reached_limit:
            self._natural_tokens = max(self._natural_tokens, reply.tokens.count or len(reply.tokens.chunks))
            self.idle_reply_s = min(self.idle_reply_s, UNSEEN_LENGTH * reply.e2e_ms / 1000)
        self.end(reply.ended, {name: value for name, value in measures(reply, 0).items() if value is not None})
        return self.is_on()

    def end(self, now: float, request: RequestSamples) -> None:
        self._ended.append(now)
        self._misses += is_good(request, self.settings.limits()) is False
        seconds = 0.0 if request["failed"] else (request["e2e_ms"] - request["ttft_ms"]) / 1000
        self._tokens += request.get("output_tokens", request.get("chunks", 0))
        self._replying_s.append(seconds + (self._replying_s[-1] if self._replying_s else 0.0))

    def is_on(self) -> bool:
        allowed = (1 - self.settings.min_within_limits) * self.requests
        has_missed = self.settings.is_search and self._misses > max(FEWEST_MISSES, MISSES_FACTOR * allowed)
        return self.has_piled_up or has_missed

    def _backlog_grows(self, now: float) -> bool:
        """Whether far more requests arrived than ended in the second half of the time so far.

        Open requests also grow in number while an idle server fills up, so the first half must outlast a long reply.
        Batches take several replies to reach their size, and until then only a gross overload counts.
        """
        half = (now - self._arrived[0]) / 2
        long_tokens = min(self.long_tokens, UNSEEN_LENGTH * self._natural_tokens if self._limited < 0 else math.inf)
        if self._tokens and half < long_tokens * self._replying_s[-1] / self._tokens:
            return False
        reply_s = self._replying_s[-1] / len(self._ended) if self._ended else STALLED / 2 * self.idle_reply_s
        replies = half / max(reply_s, self.idle_reply_s)
        arrived, ended = (len(times) - bisect_right(times, now - half) for times in (self._arrived, self._ended))
        fewer = min(arrived, len(self._arrived) - arrived)  # after a lull, few end however able the server is
        has_filled = replies >= FILLING_REPLIES or (replies >= 1.5 and ended < GROSS_OVERLOAD * fewer)
        by_chance = SEARCH_BACKLOG if self.settings.is_search else SWEEP_BACKLOG
        return has_filled and arrived - ended > by_chance * math.sqrt(arrived)
