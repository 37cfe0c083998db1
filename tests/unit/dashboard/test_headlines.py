"""The words for a figure's certainty on the Overview."""

import pytest

from bench.spec.registry import load_suite
from dashboard.data.headlines import one_figure
from storage.queries.browsing import Value
from storage.records import Series
from tests.support.stub import SUITE


def shown_of(metric, results):
    past = [Value(value, False, low, high) for value, low, high in results]
    return one_figure(Series("s", "w", metric.name, {}, metric.unit, metric.better), metric, past, []).striptags()


@pytest.mark.parametrize(
    ("suite", "metric", "result", "shown"),
    [
        ("speculative", "speedup", (0.841, 0.6, 1.2), "0.841× inconclusive 95%: 0.600 to 1.20"),
        ("speculative", "speedup", (0.841, None, None), "0.841× inconclusive no interval"),
        ("speculative", "speedup", (0.841, 0.8, 0.9), "0.841× 95%: 0.800 to 0.900"),
        ("lookahead", "accuracy_gain", (-0.062, -0.3, 0.2), "-6.2 points inconclusive 95%: -30.0 to +20.0"),
        ("lookahead", "accuracy_gain", (0.2, 0.1, 0.3), "+20.0 points 95%: +10.0 to +30.0"),
    ],
)
def test_a_figure_that_compares_two_arms_says_whether_it_is_inconclusive(suite, metric, result, shown):
    assert f"{shown} no run to compare with" in shown_of(load_suite(suite).metric(metric), [result])


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([100, 110], "+10.0%, too few runs to judge"),
        ([98, 102, 100, 97, 103, 102], "+2.0%, within noise"),
        ([98, 102, 100, 97, 103, 115], "+15.0%, not confirmed"),
        ([200, 201, 199] * 3 + [100, 101, 99] * 2 + [110], "+10.0%, not confirmed"),
    ],
)
def test_a_change_is_judged_by_the_runs_since_the_last_step_and_not_by_the_runs_own_interval(values, shown):
    assert shown_of(SUITE.metric("speed"), [(each, each - 0.1, each + 0.1) for each in values]).endswith(shown)
