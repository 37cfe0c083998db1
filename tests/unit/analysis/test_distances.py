"""Distances from a reference, night after night and in the gate."""

import random
from statistics import fmean

import pytest

from bench.analysis.contrasts import ALPHA, Scale
from bench.analysis.distances import Distance
from bench.analysis.outputs import judge_rate
from bench.suites.fidelity.spec import SUITE
from storage.records import Result

MARGIN, KL, AGREEMENT = (Distance(SUITE.metric(name)) for name in ("mean_margin", "mean_kl", "top1_agreement"))
QUANTISED = [0.12, 0.31, 0.2, 0.26, 0.17, 0.35, 0.22, 0.14] * 2


def result(values):
    return Result("distance", fmean(values), cases={str(index): value for index, value in enumerate(values)})


def alerts(distance, *nights):
    shifts = judge_rate([distance.observation(result(each)) for each in nights], distance)
    return [(each.index, each.certainty) for each in shifts if each.is_worse]


@pytest.mark.parametrize(
    ("distance", "before", "after"),
    [
        (MARGIN, [0.0] * 16, QUANTISED),
        (MARGIN, [0.0] * 4, QUANTISED[:4]),
        (MARGIN, QUANTISED, [1.4 * each for each in QUANTISED]),
        (MARGIN, QUANTISED, [5.0, 6.0, 4.0, *QUANTISED[3:]]),
        (KL, [1e-5] * 16, [each / 100 for each in QUANTISED]),
        (AGREEMENT, [1.0] * 16, [1 - each for each in QUANTISED]),
    ],
)
def test_a_real_change_is_confirmed_by_its_first_run(distance, before, after):
    assert alerts(distance, before, before, after) == [(2, "confirmed")]


@pytest.mark.parametrize(
    ("distance", "before", "after"),
    [
        (KL, [1e-6] * 16, [1e-4] * 16),
        (KL, QUANTISED, [1.05 * each for each in QUANTISED]),
        (MARGIN, [0.0] * 16, [0.001] * 16),
        (MARGIN, [0.0] * 16, [0.4] + [0.0] * 15),
        (AGREEMENT, [1.0] * 16, [0.995] * 16),
    ],
)
def test_a_tiny_change_in_every_case_or_a_large_one_in_one_is_no_alert(distance, before, after):
    assert alerts(distance, before, after, after) == []


def test_small_changes_add_up_to_an_alert():
    assert len(alerts(KL, *([each * 1.05**night for each in QUANTISED] for night in range(6)))) == 1


def test_replies_that_are_other_text_each_night_seldom_alert():
    rng = random.Random(0)
    pairs = [[[rng.gammavariate(3, 0.07) for _ in range(16)] for _ in range(2)] for _ in range(1000)]
    assert sum((1, "confirmed") in alerts(MARGIN, *pair) for pair in pairs) <= 3


@pytest.mark.parametrize(
    ("distance", "before", "after", "verdict"),
    [
        (KL, [1e-6] * 16, [1e-5, 3e-5] * 8, "same"),
        (KL, QUANTISED, [1.01 * each for each in QUANTISED], "same"),
        (KL, QUANTISED, [1.15 * each for each in QUANTISED], "worse"),
        (MARGIN, QUANTISED, [0.0] * 16, "better"),
        (MARGIN, QUANTISED, QUANTISED[::-1], "inconclusive"),
        (MARGIN, [0.0] * 2, [0.1] * 2, "inconclusive"),
        (AGREEMENT, [1.0] * 16, [1 - each for each in QUANTISED], "worse"),
    ],
)
def test_the_gate_judges_by_its_margin_above_the_floor(distance, before, after, verdict):
    metric = distance.metric
    found = distance.contrast(result(before), result(after), Scale(metric.sign, 0.05, metric.is_share), ALPHA)
    assert found.verdict == verdict
    assert found.low is None or found.low <= found.after - found.before <= found.high
