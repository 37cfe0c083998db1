"""What a search starts from: the idle server's pace, the bounds on its loads, and the last capacity."""

from collections.abc import Sequence
from statistics import fmean, median

from bench.engines.servers.reply import Reply
from bench.measure.context import Context
from bench.suites.throughput.served.capacity.results import capacity_params
from bench.suites.throughput.served.capacity.search import MOST_LOADS, Search
from bench.suites.throughput.served.loads import Readings
from bench.suites.throughput.served.records import measures
from bench.suites.throughput.served.settings import HIGHEST_RATE, Settings
from bench.suites.throughput.served.slo import is_good
from storage.records import Params

IDLE_REQUESTS = 3
SHARE_OF_TIMEOUT = 0.6  # that the loads of all searches may plan to take


def begin_search(
    settings: Settings, bench: Context, shape: Params, idle: Sequence[Reply], searches: int, turns: float
) -> Search:
    """`idle` are the replies to requests that were sent one at a time. The run makes so many `searches` in all.

    A session has so many `turns` on average.
    """
    assert bench.server is not None
    key = f"highest_{settings.axis}", capacity_params(settings, shape)
    last = next((each.value for each in bench.previous if (each.metric, each.params) == key), None)
    if last:
        bench.progress(f"Searching from the last capacity, {settings.axis} {last:.4g}")
    requests = [{name: value for name, value in measures(each, 0).items() if value is not None} for each in idle]
    seconds = [each.e2e_ms / 1000 for each in idle if not each.error]
    return Search(
        settings,
        shape,
        highest=HIGHEST_RATE if settings.rate else bench.server.max_concurrency,
        reply_s=median(seconds or [1.0]),
        start=last or None,
        may_hold=any(is_good(each, settings.limits()) for each in requests),
        most_seconds=SHARE_OF_TIMEOUT * settings.timeout_s / MOST_LOADS / searches,
        turns=turns,
        idle=_idle_readings(idle),
    )


def _idle_readings(idle: Sequence[Reply]) -> Readings:
    """Each load of the search is stored with these. The first reply is left out, since it warms the server up.

    Of prompts that are equally long, the quickest first token is the one that was least disturbed.
    """
    replies = [each for each in idle if not each.error]
    replies = replies[1:] or replies
    paces = [each.tpot_ms for each in replies if each.tpot_ms]
    lengths = [each.usage.prompt or 0 for each in replies]
    typical = min if max(lengths, default=0) <= 1.1 * min(lengths, default=0) else fmean
    return {
        "idle_ttft_ms": typical(each.ttft_ms for each in replies) if replies else None,
        "idle_tpot_ms": fmean(paces) if paces else None,
    }
