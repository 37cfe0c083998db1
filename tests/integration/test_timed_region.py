"""What the suites that generate in process keep out of their timings."""

from itertools import count

import pytest

from bench.measure.context import Context
from tests.support.helpers import events_of
from tests.support.models import load

DECODING_S = 1e6


@pytest.mark.parametrize(
    ("suite", "settings"),
    [
        ("lookahead", {"cases": 2}),
        ("speculative", {"cases": 1, "draft": "ngram"}),
        ("numerics", {"cases": 1, "invariant": True, "batch_sizes": 2}),
        ("throughput", {"prompt_tokens": 4, "repeats": 1}),
    ],
)
def test_detokenising_is_not_timed(tiny, monkeypatch, suite, settings):
    tokenizer = type(load(tiny()).tokenizer)
    decode, ticks, decoded, seconds = tokenizer.decode, count(), [], []

    def slow_decode(self, tokens, **options):
        decoded.append(tokens)
        return decode(self, tokens, **options)

    class OnFakeClock(Context):
        def __init__(self, *arguments, **more):
            super().__init__(*arguments, **more, clock=lambda: next(ticks) + DECODING_S * len(decoded))

        def timed(self, work):
            seconds.append((timed := super().timed(work))[1])
            return timed

    monkeypatch.setattr(tokenizer, "decode", slow_decode)
    monkeypatch.setattr("bench.suites.child.Context", OnFakeClock)
    events_of(suite, model=tiny(), output_tokens=3, **settings)
    assert decoded
    assert 0 < max(seconds) < DECODING_S
