from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dropweights.datasets.examples import Example
from dropweights.datasets.splits import merge_copies, split_groups

ROWS = st.lists(
    st.tuples(
        st.sampled_from("ab"), st.none() | st.sampled_from("cdefghijklmn"), st.integers(0, 40)
    ),
    min_size=1,
    max_size=60,
)


def examples_of(rows):
    return [Example(Path(str(n)), label, group, None) for n, (label, group, _) in enumerate(rows)]


@given(ROWS, st.integers(0, 9))
def test_no_group_and_no_copy_straddles_a_split_whatever_the_row_order(rows, seed):
    def split(rows):
        hashes = np.array([row[2] for row in rows], np.uint64)
        return split_groups(merge_copies(examples_of(rows), hashes), [0.2, 0.3], seed).tolist()

    parts = split(rows)
    for column in (1, 2):
        pairs = {(r[column], p) for r, p in zip(rows, parts, strict=True) if r[column] is not None}
        assert len(pairs) == len(dict(pairs))
    assert split(rows[::-1]) == parts[::-1]


def test_each_class_is_split_in_the_shares():
    examples = examples_of([("a", None, 0)] * 100 + [("b", None, 0)] * 10)
    parts = split_groups(examples, [0.1, 0.3], seed=0)
    assert np.bincount(parts[:100]).tolist() == [10, 30, 60]
    assert np.bincount(parts[100:]).tolist() == [1, 3, 6]
