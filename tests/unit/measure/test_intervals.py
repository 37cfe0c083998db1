import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bench.measure import intervals

positive = st.lists(st.floats(0.01, 1000), min_size=2, max_size=40)


@pytest.mark.parametrize("df", [1, 2, 3, 7, 30, 200, 5000, 100_000])
def test_t_equals_scipy(df):
    assert intervals.t_critical(df) == pytest.approx(stats.t.ppf(0.975, df), rel=1e-5)


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_wilson_interval_equals_scipy(wins, losses):
    exact = stats.binomtest(wins, wins + losses)
    estimate = intervals.proportion([1] * wins + [0] * losses)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(exact.proportion_ci(method="wilson")), abs=1e-9)


@given(st.integers(0, 300), st.integers(1, 300))
def test_the_sign_test_equals_scipy(wins, losses):
    assert intervals.sign_test(wins, losses) == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


@given(st.lists(st.floats(-1e6, 1e6), min_size=6, max_size=200))
def test_the_median_interval_equals_scipy(values):
    estimate = intervals.median(values)
    assert (estimate.low, estimate.high) == tuple(stats.quantile_test(values).confidence_interval())


@given(st.integers(2, 40), st.integers(0, 999))
def test_the_paired_ratio_equals_a_paired_t_interval_on_logarithms(n, seed):
    ours, theirs = np.random.default_rng(seed).lognormal(size=(2, n))
    expected = np.exp(stats.ttest_rel(np.log(ours), np.log(theirs)).confidence_interval())
    estimate = intervals.paired_ratio(ours, theirs)
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), rel=1e-3)


@given(positive, st.floats(0.01, 100))
def test_a_change_of_unit_scales_a_ratio_and_its_interval(values, factor):
    plain, scaled = (intervals.ratio_of_sums([v * f for v in values], values[::-1]) for f in (1, factor))
    assert scaled[:3] == pytest.approx([bound and factor * bound for bound in plain[:3]])


def _accepted_and_drafted(rng):
    drafted = rng.integers(5, 40, 12)
    return intervals.share(rng.binomial(drafted, rng.beta(7, 3, 12)), drafted)  # each prompt has its own rate


def _wins_and_losses(rng):
    wins, losses, _ = rng.multinomial(16, [0.25, 0.1, 0.65])
    return intervals.paired_gain(wins, losses, 16)


@pytest.mark.parametrize(
    ("estimate", "truth"),
    [
        (lambda rng: intervals.median(rng.lognormal(size=6)), 1),
        (lambda rng: intervals.ratio_of_sums(rng.gamma(6, 1, 16), rng.gamma(3, 1, 16)), 2),
        (_accepted_and_drafted, 0.7),
        (_wins_and_losses, 0.15),
    ],
)
def test_intervals_hold_the_truth_about_95_times_in_100(estimate, truth):
    rng = np.random.default_rng(0)
    assert 0.93 <= np.mean([not estimate(rng).excludes(truth) for _ in range(2000)]) <= 0.99


@given(st.integers(1, 500), st.sampled_from([95, 99]))
def test_a_tails_interval_equals_scipy(n, percent):
    values = np.random.default_rng(n).random(n)
    estimate = intervals.percentile(values.tolist(), percent)
    expected = stats.quantile_test(values, p=percent / 100).confidence_interval()
    assert estimate[1:3] == ((None, None) if np.isnan(expected).any() else tuple(expected))


def test_a_median_of_five_values_has_no_interval():
    assert intervals.median([1, 2, 3, 4, 5]) == (3, None, None, 5)


def test_a_ratio_of_one_pair_has_no_interval():
    assert intervals.paired_ratio([4], [2]) == (2, None, None, 1)


def test_a_ratio_of_sums_over_two_cases_has_no_interval():
    assert intervals.ratio_of_sums([4, 8], [2, 4]) == (2, None, None, 2)


@pytest.mark.parametrize(
    ("estimate", "values"),
    [(intervals.median, [[]]), (intervals.proportion, [[]]), (intervals.share, [[0, 0], [0, 0]])],
)
def test_an_estimate_from_nothing_is_unknown_rather_than_zero(estimate, values):
    assert estimate(*values) == (None, None, None, 0)


def test_tokens_that_all_agree_have_no_wider_an_interval_than_with_one_that_does_not():
    whole, flawed = (intervals.share([96 - wrong] + [96] * 15, [96] * 16, are_trials=True) for wrong in (0, 1))
    assert 0.99 < flawed.low < whole.low < 0.998


@pytest.mark.parametrize("wrong", [0.0005, 0.002, 0.004, 0.01])
def test_the_interval_holds_an_agreement_near_the_whole(wrong):
    rng, tokens = np.random.default_rng(0), [96] * 16
    draws = rng.binomial(96, 1 - rng.gamma(1, wrong, (300, 16)))  # each reply has its own rate
    missed = sum(intervals.share(each, tokens, are_trials=True).excludes(1 - wrong) for each in draws)
    assert missed <= stats.binom.ppf(0.99, 300, 0.05)
