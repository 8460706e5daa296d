import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropweights.uncertainty.cases import Cases


def lots(rng, count):
    return rng.integers(2**64, size=count, dtype=np.uint64)


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1), st.integers(0, 99))
def test_a_draw_takes_one_image_of_each_group_whatever_their_order(rows, seed):
    rng, (groups, among) = np.random.default_rng(seed), map(np.array, zip(*rows, strict=True))
    cases, order = Cases(groups, lots(rng, len(rows))), rng.permutation(len(rows))
    drawn = cases.draw(among)
    assert sorted(groups[drawn]) == sorted(set(groups[among]))
    assert among[drawn].all()
    shuffled = Cases(9 - groups[order], cases.lots[order]).draw(among[order])
    assert order[shuffled].tolist() == drawn.tolist()


def test_each_image_of_a_group_is_as_likely():
    cases = Cases(np.arange(8000) // 4, lots(np.random.default_rng(0), 8000))
    assert np.bincount(cases.draw(np.ones(8000, bool)) % 4) == pytest.approx([500] * 4, abs=60)


@pytest.mark.parametrize(("prevalence", "size"), [(0.02, 5000 / 0.98), (0.9, 5000 / 0.9)])
def test_thinning_reaches_the_prevalence_and_wastes_no_case(prevalence, size):
    cases = Cases(np.arange(10_000), lots(np.random.default_rng(0), 10_000))
    diseased = np.arange(10_000) % 2 == 0
    kept = cases.thin(cases.draw(np.ones(10_000, bool)), [(diseased, prevalence)])
    assert len(set(kept)) == len(kept) == pytest.approx(size, rel=0.02)
    assert diseased[kept].mean() == pytest.approx(prevalence, abs=0.01)
