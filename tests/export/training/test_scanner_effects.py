import pytest
import torch

from dropweights_export.recipes.schema import Augmentation
from dropweights_export.training.augmentation import augment
from dropweights_export.training.scanner_effects import invert_body


def heads(count=32):
    """A grey square on black, with a bright spot and a dark one."""
    images = torch.zeros(count, 1, 32, 32)
    images[..., 4:28, 4:28] = 100
    images[..., 9:13, 9:13], images[..., 19:23, 19:23] = 180, 10
    return images


@pytest.mark.parametrize(
    "effect",
    [
        "inversion",
        "bias_field",
        "local_contrast",
        "tone_curve",
        "window",
        "blur",
        "sharpen",
        "noise",
    ],
)
def test_an_effect_changes_about_half_of_the_images_and_no_mask(effect):
    torch.manual_seed(0)
    images, masks = heads(), torch.rand(32, 2, 32, 32)
    found, truth = augment(images, masks, Augmentation(**{effect: 0.5}))
    assert torch.equal(truth, masks)
    assert 0 <= found.min() <= found.max() <= 255
    assert 8 <= ((found - images).abs().amax((1, 2, 3)) > 0.01).sum() <= 24


def test_inversion_swaps_dark_and_bright_tissue_and_leaves_the_air():
    (found,) = invert_body(heads(1) / 255)[0] * 255
    assert found[10, 10] < found[15, 15] < found[20, 20]
    assert not found[:3].any()


def test_a_mask_is_warped_with_its_image():
    torch.manual_seed(0)
    masks = torch.rand(8, 1, 16, 16)
    images, truth = augment(masks * 255, masks, Augmentation(warp=0.05))
    torch.testing.assert_close(images / 255, truth)
    assert not torch.allclose(truth, masks, atol=0.05)
