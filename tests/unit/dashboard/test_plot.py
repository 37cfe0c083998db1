"""That a plot's marks are where its axes say."""

import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dashboard.charts import ticks
from dashboard.charts.plot import Curve, Dot, Plot, as_html
from tests.support import plots

START = datetime(2026, 1, 1, tzinfo=UTC)
NUMBERS = st.floats(allow_nan=False, allow_infinity=False)


def plot_of(values, text="tip", *, from_zero=False):
    dots = [Dot(START + timedelta(days=n), v, "#000", text, text, label=text) for n, v in enumerate(values)]
    return Plot(text, text, text, text, from_zero, dots, [Curve([dot[:2] for dot in dots], "#000", (1, 0))])


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=8), st.integers(-15, 9), st.booleans())
def test_a_dot_read_off_the_axis_has_its_value(digits, power, from_zero):
    values = [each * 10.0**power for each in digits]
    seen = plots.read(as_html(plot_of(values, from_zero=from_zero)))
    assert [each.value for each in seen.targets] == pytest.approx(values, abs=(seen.ticks[0] - seen.ticks[-1]) / 2000)
    assert not from_zero or 0 in seen.ticks


def test_the_dots_the_line_and_the_tooltips_are_in_the_same_places():
    figure = as_html(plot_of([3.0, 1.0, 2.5]))
    svg, places = plots.read(figure).svg, re.findall(r"--x:([\d.]+)%;--y:([\d.]+)px", figure)
    assert re.findall(r"cx='([\d.]+)%' cy='([\d.]+)'", svg) == places
    assert f"d='M{'L'.join(map(' '.join, places))}'" in svg


def test_a_days_label_is_under_that_days_dot():
    figure = as_html(plot_of([1.0, 2.0, 3.0]))
    labels = dict(re.findall(r'--x:([\d.]+)%">(Jan \d+)\n00:00', figure))
    assert [labels[f"{each.x:.2f}"] for each in plots.read(figure).targets] == ["Jan 01", "Jan 02", "Jan 03"]


@given(NUMBERS, NUMBERS)
@example(0.1 + 0.2, 0.3)
@example(0.0, 0.0)
def test_any_range_gets_a_few_labels_that_differ(one, other):
    found = ticks.of_numbers(*sorted((one, other)))
    assert 2 <= len(found) == len(set(map(ticks.number_label, found))) <= ticks.MAX_STEPS + 1
    assert len({after - before for before, after in pairwise(found)}) == 1


@given(st.floats(0.5, 9.2), st.integers(0, 10**8))
def test_any_stretch_of_time_gets_a_few_labels_that_differ(power, offset):
    first = START + timedelta(seconds=offset)
    last = first + timedelta(seconds=10**power)
    found = ticks.of_times(first, last)
    assert 2 <= len(found) == len({label for _, label in found}) <= ticks.MAX_STEPS + 1
    assert all(first <= moment <= last for moment, _ in found)


@pytest.mark.parametrize("in_report", [False, True])
def test_a_plots_words_stay_text(in_report):
    assert not re.search('<script|" onclick', as_html(plot_of([1.0], '" onclick="<script>'), in_report=in_report))
