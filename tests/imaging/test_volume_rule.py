from itertools import permutations, product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai import transforms
from pydantic import ValidationError

from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.imaging.volume_rule import Reorientation, voxel_ml
from dropweights.inputs import prepare
from dropweights.limits import Limits
from tests.series import five_encodings, placed, write_nifti

ORIENTATIONS = ["".join(it) for axes in permutations(("LR", "PA", "SI")) for it in product(*axes)]
VOLUME = np.random.default_rng(0).integers(0, 900, (7, 10, 12), np.int16)


def rule(**settings):
    usual = {"spacing": (3, 1, 1), "orientation": "SPL", "intensity": {"scale": "z-score"}}
    return Preprocessing(rule="volume-tile-1", size=16, **usual | settings)


@pytest.mark.parametrize("degrees", [(0, 0, 0), (20, -10, 100), (45, 0, 0), (0, 45, 90)])
def test_every_encoding_gives_the_same_voxels(tmp_path, degrees):
    sources = five_encodings(tmp_path, VOLUME, placed((2.5, 0.75, 1.25), degrees))
    first, *others = (prepare(source, rule(spacing=(1, 1, 1))).pixels for source in sources)
    for pixels in others:
        np.testing.assert_array_equal(pixels, first)


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "SAR", "PIL"])
def test_it_turns_and_scales_as_monai_does(tmp_path, orientation):
    file = write_nifti(tmp_path / "scan.nii", VOLUME, placed((1, 1, 1), (10, 80, -15)), "ILA")
    theirs = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation(orientation, labels=(("L", "R"), ("P", "A"), ("I", "S"))),
            transforms.ScaleIntensityRange(100, 700, 0, 1, clip=True),
        ]
    )
    intensity = {"scale": "range", "low": 100, "high": 700}
    ours = prepare(file, rule(spacing=(1, 1, 1), orientation=orientation, intensity=intensity))
    np.testing.assert_allclose(ours.pixels, theirs(file), atol=1e-6)


def test_it_resamples_over_the_same_extent(tmp_path):
    file = write_nifti(tmp_path / "scan.nii", VOLUME, placed((3, 1, 0.5)), "RAS")
    ours = prepare(file, rule(spacing=(1.5, 2, 0.75), intensity={"scale": "none"}))
    whole = torch.tensor(VOLUME).float()[None, None]
    expected = torch.nn.functional.interpolate(whole, (14, 5, 8), mode="trilinear")[0]
    np.testing.assert_allclose(ours.pixels, expected, atol=1e-2)
    assert ours.to_source(ours.pixels[0]).shape == ours.source_shape == VOLUME.shape


@given(st.sampled_from(ORIENTATIONS), st.tuples(*[st.floats(-180, 180)] * 3))
def test_a_reorientation_is_undone(orientation, degrees):
    turn = Reorientation.towards(placed(degrees=degrees), orientation)
    np.testing.assert_array_equal(turn.undo(turn.apply(VOLUME[None])), VOLUME[None])


def test_a_voxel_keeps_its_volume_when_turned_or_sheared():
    affine = placed((5, 0.5, 0.8), (30, 10, 70))
    affine[:3, 0] += 2 * affine[:3, 1]
    assert voxel_ml(affine) == pytest.approx(0.002)


def test_what_cannot_be_a_volume_is_refused_by_name(tmp_path):
    in_microns = write_nifti(tmp_path / "wrong.nii", VOLUME, placed((3000, 1000, 1000)))
    with pytest.raises(ImageTooLargeError, match="21,000 × 10,000 × 12,000 mm"):
        prepare(in_microns, rule())
    fine = write_nifti(tmp_path / "fine.nii", VOLUME)
    with pytest.raises(ImageTooLargeError, match="model's spacing"):
        prepare(fine, rule(spacing=(1, 1, 1)), limits=Limits(max_voxels=VOLUME.size))
    with pytest.raises(ImageError, match="frame option"):
        prepare(fine, rule(), frame=0)
    with pytest.raises(ImageError, match="constant"):
        prepare(write_nifti(tmp_path / "blank.nii", 0 * VOLUME), rule())
    with pytest.raises(ImageError, match="geometry"):
        prepare(VOLUME, rule())
    holed = np.where(VOLUME > 890, np.nan, VOLUME).astype(np.float32)
    with pytest.raises(ImageError, match="NaN"):
        prepare(write_nifti(tmp_path / "holed.nii", holed), rule())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"orientation": "RLS"}, "one of L or R"),
        ({"orientation": "XYZ"}, "one of L or R"),
        ({"spacing": None}, "needs the option spacing"),
        ({"spacing": (1, 0, 1)}, "greater than 0"),
        ({"channels": 3}, "one channel"),
        ({"fit": "pad"}, "does not take the option fit"),
    ],
)
def test_settings_that_make_no_sense_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        rule(**settings)
