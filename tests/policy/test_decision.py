import numpy as np

from dropweights.policy.fitting import judge
from tests.policy.synthetic import policy, sample

RNG = np.random.default_rng(0)


def test_doubt_refers():
    images = sample([np.nan, 0, 30, 30], [1] * 4, RNG)
    images.arrays["features"][2] = 2
    certified = judge(policy(certificate={"threshold": 0.1}), images)[0]
    assert certified.reasons == [["non_finite"], ["uncertain"], ["unfamiliar_image"], []]
    assert certified.accepted.tolist() == [False, False, False, True]
    assert judge(policy(), images)[0].reasons[3] == ["not_certified"]


def test_costs_change_the_label_and_not_the_probabilities():
    images = sample([-1], [0], RNG).arrays
    plain, weighed = (it.task.assess(images) for it in (policy(), policy(costs={"disease": 5})))
    assert (plain.labels.item(), weighed.labels.item()) == (0, 1)
    np.testing.assert_equal(plain.samples, weighed.samples)


def test_an_organ_cannot_hide_a_missed_lesion():
    # True, found and both, for the background, the organ and the lesion.
    missed = [[900, 1000, 20], [900, 1020, 0], [900, 1000, 0]]
    healthy = [[900, 1000, 0], [900, 1000, 0], [900, 990, 0]]
    for dice, wrong in (("per-class", [True, False]), ("pooled", [False, False])):
        spec = {"kind": "segmentation", "dice": dice}
        task = policy(("background", "organ", "lesion"), spec, tiled=True).task
        (found,) = task.outcomes({"areas": np.array([missed, healthy])}, None)
        assert found.wrong.tolist() == wrong
        assert (found.present["lesion"] & ~found.gives["lesion"]).tolist() == [True, False]
