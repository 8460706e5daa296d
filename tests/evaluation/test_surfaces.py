import numpy as np
import pytest
import torch
from monai.metrics import compute_hausdorff_distance, compute_surface_dice
from scipy.ndimage import gaussian_filter

from dropweights.evaluation.segmentation.surfaces import TOLERANCES_MM, surface_figures
from tests.series import placed


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    ("seed", "spacing"), [(0, (1, 1, 1)), (1, (2.5, 0.7, 0.9)), (2, (1, 2, 3))]
)
def test_hd95_and_surface_dice_are_monais(seed, spacing):
    fields = gaussian_filter(
        np.random.default_rng(seed).normal(size=(2, 3, 14, 20, 17)), (0, 0, 2, 2, 2)
    )
    truth, found = (it.argmax(0).astype(np.uint8) for it in (fields[0], fields[0] + fields[1] / 2))
    ours = surface_figures(found, truth, 3, placed(spacing, (15, 40, -70)))

    pair = [torch.tensor(np.moveaxis(np.eye(3)[it], -1, 0))[None] for it in (found, truth)]
    hd95 = compute_hausdorff_distance(*pair, percentile=95, spacing=spacing)
    dice = [compute_surface_dice(*pair, [it, it], spacing=spacing) for it in TOLERANCES_MM]
    np.testing.assert_allclose(ours, torch.cat([hd95, *dice]).T, rtol=1e-5)
    assert (ours[:, 1] < 1).all()


def test_a_missed_structure_has_no_distance_and_a_surface_dice_of_nothing():
    truth = np.zeros((4, 4, 4), np.uint8)
    truth[1:3, 1:3, 1:3] = 1
    missed, absent = surface_figures(0 * truth, truth, 3, np.eye(4))
    np.testing.assert_equal(missed, [np.nan, 0, 0])
    assert np.isnan(absent).all()
