import pytest
from hypothesis import given
from hypothesis import strategies as st

from rainband.core.hashing import stable_hash, stable_hashes

TEXT = st.text(st.characters(exclude_categories=()))
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | TEXT | st.binary()
KEYS = [
    TEXT,
    st.integers(),
    SCALARS,
    st.tuples(TEXT, st.integers()),
    st.tuples(SCALARS, st.tuples(st.integers())),
    st.lists(st.integers(), max_size=2).map(tuple),
]


@given(st.one_of(map(st.lists, KEYS)))
def test_keys_hash_alike_together_and_alone(keys):
    assert stable_hashes(keys) == [stable_hash(key) for key in keys]


def test_a_bad_key_among_many_is_named():
    with pytest.raises(TypeError, match="cannot group by a list"):
        stable_hashes([("a", 1), ("b", [])])
