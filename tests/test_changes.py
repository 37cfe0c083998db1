import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.analysis import find_changes


def noisy(seed, *levels):
    rng = np.random.default_rng(seed)
    return [float(value) for level, count in levels for value in rng.normal(level, 1, count)]


@given(st.integers(0, 999), st.integers(10, 60), st.integers(5, 60), st.sampled_from([-12, 12]))
def test_a_large_step_is_found_where_it_is(seed, before, after, step):
    (change,) = find_changes(noisy(seed, (100, before), (100 + step, after)))
    assert change.index == before
    assert change.after - change.before == pytest.approx(step, abs=2.5)


def test_noise_and_lone_spikes_are_no_change():
    found = 0
    for seed in range(100):
        values = noisy(seed, (100, 100))
        values[seed] += 40
        found += len(find_changes(values))
    assert found <= 1


@given(st.integers(0, 999), st.sampled_from([1e-9, -1, 1e9]))
def test_the_unit_does_not_matter(seed, factor):
    values = noisy(seed, (10, 30), (13, 30), (7, 20))
    assert [c.index for c in find_changes([factor * v for v in values])] == [c.index for c in find_changes(values)]


def test_gaps_keep_their_place():
    assert [change.index for change in find_changes([1] * 6 + [None, math.nan] + [2] * 4)] == [8]


@pytest.mark.parametrize("values", [[], [1], [1, 9, 9], [5] * 50, [None] * 20])
def test_short_flat_and_empty_series_have_no_change(values):
    assert find_changes(values) == []
