"""Ends a load of a search as soon as it is known to be too much, so that the server is not left overloaded."""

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
CHANCE_BACKLOG = 3  # times the root of the number of arrivals: what a full server's backlog may grow by chance
FILLING_REPLIES = 5
GROSS_OVERLOAD = 0.4  # requests that end, for each that arrives
STALLED = 10  # times what a request takes on the idle server


@dataclass
class Brake:
    """It is told of each request as it arrives and as it ends, in the order of time."""

    settings: Settings
    requests: int  # that the load is to have
    idle_reply_s: float
    has_piled_up: bool = False
    _misses: int = 0
    _arrived: list[float] = field(default_factory=list)
    _ended: list[float] = field(default_factory=list)
    _replying_s: list[float] = field(default_factory=list)  # a running total

    def arrived(self, now: float) -> bool:
        self._arrived.append(max([now, *self._arrived[-1:]]))
        self.has_piled_up = self.has_piled_up or (bool(self.settings.rate) and self._backlog_grows(now))
        return self.is_on()

    def replied(self, reply: Reply) -> bool:
        self.end(reply.ended, {name: value for name, value in measures(reply, 0).items() if value is not None})
        return self.is_on()

    def end(self, now: float, request: RequestSamples) -> None:
        self._ended.append(now)
        self._misses += is_good(request, self.settings.limits()) is False
        seconds = 0.0 if request["failed"] else (request["e2e_ms"] - request["ttft_ms"]) / 1000
        self._replying_s.append(seconds + (self._replying_s[-1] if self._replying_s else 0.0))

    def is_on(self) -> bool:
        allowed = (1 - self.settings.min_within_limits) * self.requests
        return self.has_piled_up or self._misses > max(FEWEST_MISSES, MISSES_FACTOR * allowed)

    def _backlog_grows(self, now: float) -> bool:
        """Whether far more requests arrived than ended in the second half of the time so far.

        Open requests also grow in number while an idle server fills up, so the first half must outlast a reply.
        Batches take several replies to reach their size, and until then only a gross overload counts.
        """
        half = (now - self._arrived[0]) / 2
        reply_s = self._replying_s[-1] / len(self._ended) if self._ended else STALLED / 2 * self.idle_reply_s
        replies = half / max(reply_s, self.idle_reply_s)
        arrived, ended = (len(times) - bisect_right(times, now - half) for times in (self._arrived, self._ended))
        fewer = min(arrived, len(self._arrived) - arrived)  # after a lull, few end however able the server is
        has_filled = replies >= FILLING_REPLIES or (replies >= 1.5 and ended < GROSS_OVERLOAD * fewer)
        return has_filled and arrived - ended > CHANCE_BACKLOG * math.sqrt(arrived)
