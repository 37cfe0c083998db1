from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from bench.analysis.step_search import StepSearch, signed_rank_p


@given(st.lists(st.integers(-4, 4), max_size=8))
def test_the_signed_rank_chance_is_the_share_of_all_signs_that_lean_as_far(differences):
    kept = [each for each in differences if each]
    ranks = rankdata([abs(each) for each in kept])
    seen = sum(rank for rank, each in zip(ranks, kept, strict=True) if each > 0)
    sums = [sum(ranks * signs) for signs in product((0, 1), repeat=len(kept))]
    assert signed_rank_p(differences) == pytest.approx(sum(each >= seen for each in sums) / len(sums))


def test_a_machine_that_slows_down_between_runs_is_no_step():
    search = StepSearch(8, claimed=0.1)
    for index, value in [(0, 0.0)] * 6 + [(7, 0.1)] + [(0, 0.1), (7, 0.1)] * 6:
        search.add(index, value)
    assert search.chances()[0] > 0.95


def test_the_first_probe_after_the_ends_is_in_the_middle():
    search = StepSearch(65, claimed=0.1)
    for index, value in [(0, 0.0), (64, 0.1)] * 4:
        search.add(index, value)
    assert 24 <= search.best_probe(range(65), [0, 64]) <= 40
