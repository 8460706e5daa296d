import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax

from dropweights.tasks.roll_up import normal_class, roll_up_classes, roll_up_findings


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(0, 400))
def test_no_number_of_normal_slices_dilutes_a_finding(seed, count, healthy):
    rng = np.random.default_rng(seed)
    tumour = rng.normal([0, 6, 0], 1, (count, 2, 4, 3))
    slices = rng.permutation(np.concatenate([tumour, rng.normal([0, 0, 6], 1, (healthy, 2, 4, 3))]))
    found = softmax(roll_up_classes(slices, 2, count), axis=-1)
    np.testing.assert_allclose(found, softmax(tumour, axis=-1).mean(axis=0))


def test_each_finding_has_its_own_slices():
    logits = np.random.default_rng(0).normal(-5, 1, (30, 2, 4, 2))
    logits[[3, 4], ..., 0] += 10
    logits[[20, 29], ..., 1] += 2000
    found = roll_up_findings(logits, 2)
    np.testing.assert_allclose(expit(found[..., 0]), expit(logits[[3, 4], ..., 0]).mean(axis=0))
    assert np.isfinite(found).all()
    assert (expit(found[..., 1]) == 1).all()


@pytest.mark.parametrize(
    ("classes", "normal"),
    [
        (("glioma", "no_tumor"), "no_tumor"),
        (("Normal", "nodule", "viral"), "Normal"),
        (("small cell", "non-small cell"), None),
        (("no contrast", "no motion"), None),
    ],
)
def test_the_normal_class_is_known_by_its_name(classes, normal):
    assert normal_class(classes) == normal
