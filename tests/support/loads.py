"""Small runs of the throughput suite on a mock server, and summaries of made-up samples."""

import json
from itertools import count

from bench.spec.events import Caution, Resolved
from bench.spec.servers import Server
from bench.suites.throughput.served.settings import Settings
from bench.suites.throughput.served.summary import summarise
from storage.records import Sample
from tests.support.helpers import events_of, only

SMALL = {"concurrency": 2, "requests": 10, "prompt_tokens": 40, "output_tokens": 12}


def measure(server, declared=None, **settings):
    declaration = Server(name="mock", url=server.url, **(declared or {}))
    given = {name: value for name, value in (SMALL | settings).items() if value is not None}
    return events_of("throughput", declaration, url=server.url, **given)


def write_rows(folder, rows):
    """Gives the path of a new file of prompts."""
    (path := folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def shop_talks(folder, turns=1, size=4):
    """A file of two sessions that share a system prompt. It and each later turn have about 18 * `size` tokens."""
    rules = "Answer as the clerk of a seed shop would, and never promise a date of delivery. " * size
    later = ["And how deep do I sow them, in a cold and windy garden by the sea? " * size] * (turns - 1)
    rows = [
        {"system": rules, "turns": [f"Do you have seeds of {plant} this year?", *later]} for plant in ("kale", "leek")
    ]
    return write_rows(folder, rows)


def resolved(events):
    return {name: value for each in only(Resolved, events) for name, value in each.settings.items()}


def disturbances(events):
    return [caution.message for caution in only(Caution, events) if caution.disturbed]


def every(period, fault, hits=1):
    """A fault in `hits` of each `period` measured requests."""
    numbers = count()
    return lambda body: (
        fault if body["max_tokens"] == SMALL["output_tokens"] and next(numbers) % period < hits else None
    )


def steady(users, ttft_ms, tpot_ms, requests=100, lag_ms=1, cpu=0.01, **point):
    """The samples of users who each get 11 tokens, again and again."""
    point, e2e_ms = {"concurrency": users, **point}, ttft_ms + 10 * tpot_ms
    yield Sample("all", "load", "client_lag_ms", lag_ms, point)
    yield Sample("all", "load", "client_cpu", cpu, point)
    for n in range(requests):
        raw = {"failed": 0, "wait_ms": 0, "output_tokens": 11, "chunks": 11, "ttft_ms": ttft_ms, "tpot_ms": tpot_ms}
        raw |= {"e2e_ms": e2e_ms, "first_answer_ms": ttft_ms, "sent_s": n // users * e2e_ms / 1000}
        raw["ended_s"] = raw["sent_s"] + e2e_ms / 1000
        yield from (Sample(str(n), "request", metric, value, point) for metric, value in raw.items())


def summary(*loads, **settings):
    return list(summarise(Settings(url="u", output_tokens=11, **settings), [s for load in loads for s in load]))
