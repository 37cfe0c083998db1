from hypothesis import given
from hypothesis import strategies as st

from bench.engines.packing import cheapest, short


@given(st.lists(st.integers(1, 600), min_size=1, max_size=40), st.integers(1, 50), st.sampled_from([short, cheapest]))
def test_each_prompt_is_in_one_row_and_no_row_is_empty(lengths, continuations, pack):
    rows = pack(lengths, continuations)
    assert sorted(index for row in rows for index in row) == list(range(len(lengths)))
    assert all(rows)


def test_a_long_prompt_shares_its_row_with_the_shortest():
    assert short([30, 9, 8, 7, 6, 3, 2, 1], answers=1) == [[0, 5, 6, 7], [1, 2, 3, 4]]


def test_rows_grow_to_save_the_padding_of_a_long_prompt():
    assert len(cheapest([40] + [5] * 31, leaves=20)) < len(cheapest([5] * 32, leaves=20))


def test_prompts_of_one_length_need_no_padding_and_get_a_row_each():
    assert cheapest([5] * 7, leaves=20) == [[index] for index in range(7)]
