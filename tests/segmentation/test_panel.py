import numpy as np
import pytest
from PIL import Image

from dropweights.prediction import Segmentation
from dropweights.segmentation.panel import draw_panel


def test_each_picture_lies_as_its_array_does():
    mask = np.zeros((50, 100), np.uint8)
    mask[:10, :30] = 1
    maps = {"probability": np.float32([1 - mask, mask]), "epistemic": np.float32(mask) / 100}
    panel = draw_panel(Segmentation(mask, maps, 0), Image.fromarray(mask * 9), side=100, columns=4)
    for column in range(4):
        picture = np.asarray(panel)[36:86, 12 + 112 * column :][:, :100]
        np.testing.assert_array_equal(picture.any(axis=2), mask)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("shape", [(1, 2), (3000, 1), (300, 700)])
@pytest.mark.parametrize("value", [0, np.nan])
def test_any_shape_and_empty_maps_give_a_small_picture(shape, value):
    mask = np.full(shape, 255, np.uint8)
    found = Segmentation(mask, {"aleatoric": np.full(shape, value, np.float32)}, 0)
    assert max(draw_panel(found, Image.new("RGB", shape[::-1]), mask * 0).size) < 1000


@pytest.mark.parametrize("name", ["probability", "epistemic"])
def test_a_value_that_is_not_a_number_is_not_drawn_as_certainty(name):
    values = np.zeros((2, 100, 100), np.float32)
    values[:, :50] = np.nan
    maps = {name: values if name == "probability" else values[0]}
    panel = draw_panel(Segmentation(np.zeros((100, 100), np.uint8), maps, 0), side=100)
    assert panel.getpixel((150, 50)) == (0, 255, 255) != panel.getpixel((150, 120))
