import numpy as np

from dropweights.prediction import Segmentation
from dropweights.segmentation.planes import draw_planes
from tests.series import placed

BLUE = 0x56, 0xB4, 0xE9


def corner_block():
    """A cube of 10 mm in one of 40 mm, towards the patient's left, front and head."""
    mask = np.zeros((8, 40, 20), np.uint8)
    mask[6:, :10, 15:] = 1
    return mask, placed((5, 1, 2))


def test_each_plane_is_upright_and_to_scale():
    mask, affine = corner_block()
    picture = np.asarray(draw_planes(Segmentation(mask, {}, 0, affine), side=80))
    places = []
    for row in np.split(picture, 3):
        block, dark = (np.argwhere((row == it).all(axis=-1)) for it in (BLUE, (0, 0, 0)))
        assert len(block) == 20 * 20
        places.append(np.sign(block.mean(axis=0) - dark.mean(axis=0)).tolist())
    assert places == [[-1, 1], [-1, 1], [-1, -1]]


def test_the_picture_does_not_depend_on_the_order_of_the_axes():
    mask, affine = corner_block()
    values = np.random.default_rng(0).random(mask.shape, np.float32)
    flipped = affine[:, [2, 0, 1, 3]] * [-1, 1, 1, 1]
    one = Segmentation(mask, {"epistemic": values}, 0, affine)
    mask, values = (it.transpose(2, 0, 1)[::-1] for it in (mask, values))
    assert draw_planes(one) == draw_planes(Segmentation(mask, {"epistemic": values}, 0, flipped))


def test_an_empty_stack_without_a_grid_shows_one_slice():
    mask, affine = corner_block()
    alone, three = (draw_planes(Segmentation(0 * mask, {}, 0, it)) for it in (None, affine))
    assert alone.height < three.height / 2
