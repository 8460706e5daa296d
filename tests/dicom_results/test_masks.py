"""SEGs are read back with pydicom alone, and placed by their own geometry."""

import numpy as np
import pytest

from dropweights.imaging.series.search import one_series
from tests.dicom_results.answers import dciodvfy_errors, objects, segmented
from tests.gateway.studies import ORIENTATION, SPACING, enhanced, mr_series, position
from tests.imaging.encodings import written

SHAPE = (5, 13, 21)
"""Its frames do not end on a byte."""


def frames(seg):
    """Each frame's slice by its position, segment, pixels and source."""
    (shared,) = seg.SharedFunctionalGroupsSequence
    cosines = shared.PlaneOrientationSequence[0].ImageOrientationPatient
    assert np.allclose(cosines, ORIENTATION.ravel())
    assert np.allclose(shared.PixelMeasuresSequence[0].PixelSpacing, SPACING)
    planes = seg.pixel_array.reshape(-1, *SHAPE[1:])
    for groups, plane in zip(seg.PerFrameFunctionalGroupsSequence, planes, strict=True):
        place = groups.PlanePositionSequence[0].ImagePositionPatient
        (index,) = [it for it in range(SHAPE[0]) if np.allclose(position(it), place, atol=1e-3)]
        (segment,) = groups.get("SegmentIdentificationSequence") or shared[0x0062000A].value
        (source,) = groups.DerivationImageSequence[0].SourceImageSequence
        yield index, segment.ReferencedSegmentNumber, plane, source


@pytest.mark.parametrize("multi_frame", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_the_seg_read_back_is_the_mask_in_place(seed, multi_frame, tmp_path):
    rng = np.random.default_rng(seed)
    truth, order = rng.integers(3, size=SHAPE, dtype=np.uint8), rng.permutation(SHAPE[0])
    truth[seed] = 0
    spread = rng.uniform(0, 0.5, SHAPE).astype(np.float32)
    images = mr_series(1, pixels=rng.integers(256, size=SHAPE, dtype=np.uint8))
    files = [enhanced(images, order)] if multi_frame else [images[index] for index in order]
    series = one_series(list(map(written, files)))
    # An answer is in the order of the series' slices, whichever way those run.
    along = 1 if np.allclose(series.slices[0].geometry.origin, position(0)) else -1
    made = objects(segmented(truth[::along], spread[::along]), series)

    mask, fractions = np.zeros_like(truth), np.zeros_like(spread)
    for index, segment, plane, source in frames(made["mask"]):
        mask[index] += plane * np.uint8(segment)
        if multi_frame:
            assert source.ReferencedSOPInstanceUID == files[0].SOPInstanceUID
            assert order[source.ReferencedFrameNumber - 1] == index
        else:
            assert source.ReferencedSOPInstanceUID == images[index].SOPInstanceUID
        assert source.ReferencedSOPClassUID == files[0].SOPClassUID
    for index, _, plane, _ in frames(made["uncertainty"]):
        fractions[index] = plane / made["uncertainty"].MaximumFractionalValue
    assert np.array_equal(mask, truth)
    assert np.abs(fractions / 2 - spread).max() <= 0.001
    for role in ("mask", "uncertainty"):
        assert made[role].FrameOfReferenceUID == images[0].FrameOfReferenceUID
        listed = made[role].ReferencedSeriesSequence[0].ReferencedInstanceSequence
        assert sorted(it.ReferencedSOPInstanceUID for it in listed) == sorted(
            it.SOPInstanceUID for it in files
        )
    assert not [error for it in made.values() for error in dciodvfy_errors(it, tmp_path)]


def test_the_picture_shows_the_mask_on_its_structure_when_the_slice_is_turned():
    mask = np.zeros((1, 40, 60), np.uint8)
    mask[0, 2:10, 5:25] = 1
    images = mr_series(1, pixels=mask * 255, ImageOrientationPatient=[0, -1, 0, 1, 0, 0])
    # Only the top, since the legend moves the lines below the picture.
    drawn, bare = (
        objects(segmented(it), images)["capture"].pixel_array[:540] for it in (mask, mask * 0)
    )
    structure, tinted = (bare > 127).all(axis=2), (drawn != bare).any(axis=2)
    assert tinted.sum() > 5000
    assert (structure & tinted).sum() > 0.9 * tinted.sum()
