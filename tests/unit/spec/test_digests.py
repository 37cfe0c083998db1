from hypothesis import given
from hypothesis import strategies as st

from bench.spec.series import digest, digest_of_list
from tests.support.strategies import JSON


@given(st.lists(JSON, max_size=4))
def test_a_list_has_the_same_digest_item_by_item(items):
    assert digest_of_list(iter(items)) == digest(items)
