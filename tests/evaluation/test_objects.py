import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import jaccard_score

from dropweights.datasets.examples import Example
from dropweights.datasets.label_maps import read_instances
from dropweights.evaluation.segmentation.objects import object_precision


def objects(mask):
    for index in (1, 2):
        parts, count = ndimage.label(mask == index)
        yield from ((index, (parts == n + 1).ravel()) for n in range(count))


@settings(max_examples=8)
@given(st.integers(0, 1000))
def test_precision_matches_an_optimal_assignment(seed):
    random = np.random.default_rng(seed)
    truth = np.kron(random.integers(0, 3, (3, 4)), np.ones((5, 5))).astype(np.uint8)
    found = np.roll(truth, random.integers(0, 2, 2), (0, 1))
    ious = np.array(
        [
            [jaccard_score(a, b) if i == j else 0 for j, b in objects(found)]
            for i, a in objects(truth)
        ]
    )
    paired = ious[linear_sum_assignment(ious > 0.5, maximize=True)]
    matches = (paired > np.arange(50, 100, 5)[:, None] / 100).sum(axis=1)
    assert object_precision(found, truth) == pytest.approx(matches / (sum(ious.shape) - matches))


def test_empty_masks():
    empty = np.zeros((3, 3), np.uint8)
    pairs = (empty, empty), (empty, empty + 1), (empty + 1, empty)
    assert [object_precision(*pair).mean() for pair in pairs] == [1, 0, 0]


# Two objects that touch, and a third apart. Colours repeat; numbers do not.
LABELS = np.array([[1, 1, 2, 2, 0, 3]] * 2)
COLOURS = np.uint8([[0, 0, 0], [255, 0, 0], [0, 255, 0], [255, 0, 0]])[LABELS]


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.fromarray(np.uint8(LABELS > 0) * 255), 1),
        (Image.fromarray(np.uint16(LABELS) * 300), 1 / 4),
        (Image.fromarray(COLOURS), 1 / 4),
        (Image.fromarray(COLOURS).quantize(), 1 / 4),
    ],
)
def test_instance_labels_tell_touching_objects_apart(image, expected, tmp_path):
    image.save(tmp_path / "mask.png")
    example = Example(tmp_path, "", None, None, tmp_path / "mask.png")
    truth, instances = read_instances(example, LABELS.shape, 2)
    assert (instances is None) == (expected == 1)
    assert object_precision(truth, truth, instances).mean() == expected
