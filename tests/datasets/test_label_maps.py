import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import f1_score

from dropweights.datasets.examples import Example
from dropweights.datasets.label_maps import dice, read_mask
from dropweights.errors import InputError

INDICES = np.random.default_rng(0).integers(0, 3, (6, 9), np.uint8)
ON = (INDICES > 0).astype(np.uint8)


def palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.fixture
def read(tmp_path):
    def run(image, classes, name="mask.png"):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name)
        return read_mask(Example(tmp_path, "", None, None, tmp_path / name), (3, 6, 9), classes)

    return run


@pytest.mark.parametrize(
    "image",
    [
        ON,
        ON * 255,
        ON.astype(bool),
        INDICES.astype(np.uint16) * 256,
        np.dstack([ON * 255] * 3),
        np.dstack([ON * 0, INDICES * 100, ON * 0]),
        np.dstack([ON * 0] * 3 + [ON * 255]),
        palette(INDICES, [0, 0, 0, 128, 0, 0, 0, 128, 0]),
        palette(ON, [68, 1, 84, 253, 231, 37]),
        palette(1 - ON, [255, 255, 255, 0, 0, 0]),
    ],
)
def test_two_class_masks_as_people_save_them(read, image):
    np.testing.assert_array_equal(read(image, 2), ON, strict=True)


@pytest.mark.parametrize("image", [INDICES, np.dstack([INDICES] * 3), palette(INDICES, range(9))])
def test_more_classes_are_indices(read, image):
    np.testing.assert_array_equal(read(image, 3), INDICES, strict=True)


@pytest.mark.parametrize(
    ("image", "classes", "name", "cause"),
    [
        (ON.T, 2, "a.png", "6 × 9, but its image is 9 × 6"),
        (INDICES * 127, 3, "b.png", "fits no class"),
        (np.float32(INDICES / 2), 2, "c.tif", "value 0.5"),
        (np.int32(ON) - 1, 2, "d.tif", "value -1"),
        (np.dstack([INDICES, ON, ON]), 3, "e.png", "has colours"),
        (ON * 255, 2, "f.jpg", "JPEG"),
    ],
)
def test_an_unfit_mask_is_refused_by_name(read, image, classes, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(image, classes, name)


def test_dice_is_the_micro_f1_of_the_foreground():
    other = np.random.default_rng(1).integers(0, 3, INDICES.shape, np.uint8)
    expected = f1_score(INDICES.ravel(), other.ravel(), labels=[1, 2], average="micro")
    assert dice(other, INDICES) == pytest.approx(expected)
    assert dice(ON * 0, ON * 0) == 1
