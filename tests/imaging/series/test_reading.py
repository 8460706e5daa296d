import gzip
import tracemalloc

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from dropweights.errors import ImageError, ImageTooLargeError
from dropweights.imaging.series.nifti import nifti_bytes
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import find_series, one_series
from dropweights.limits import Limits
from tests.requirements import need_data
from tests.series import (
    dicom_slices,
    five_encodings,
    item,
    on_grid,
    placed,
    write_dicom,
    write_enhanced,
    write_nifti,
)

VOLUME = np.random.default_rng(0).integers(-900, 900, (6, 20, 24), dtype=np.int16)


def read(source, **options):
    return read_volume(one_series(source), **options)


def itk_affine(image):
    affine = np.eye(4)
    steps = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
    affine[:3] = np.column_stack([steps[:, ::-1], image.GetOrigin()])
    return affine


def itk_files(folder):
    return sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))


@settings(max_examples=8)
@given(st.tuples(*[st.integers(-180, 180)] * 3), st.tuples(*[st.floats(0.4, 5)] * 3))
def test_five_encodings_hold_the_same_voxels_in_patient_space(tmp_path_factory, degrees, spacing):
    affine = placed(spacing, degrees)
    for source in five_encodings(tmp_path_factory.mktemp("encodings"), VOLUME, affine):
        scan = read(source)
        assert np.array_equal(on_grid(scan.values(), scan.affine, affine, VOLUME.shape), VOLUME)


def test_brain_study_has_the_geometry_and_values_that_simpleitk_reads():
    study = need_data("studies") / "brain-mr"
    found = find_series([study])
    assert not found.failed
    assert sorted(len(each.slices) for each in found.series) == [1, 1, 1, 1, 20, 30]
    for series in found.series:
        if len(series.slices) == 1:
            with pytest.raises(ImageError, match="only one slice"):
                read_volume(series)
            continue
        files = itk_files(series.slices[0].source.parent)
        image, scan = sitk.ReadImage(files), read_volume(series)
        assert [str(each.source) for each in series.slices] == list(files)
        np.testing.assert_allclose(scan.affine, itk_affine(image), atol=1e-3)
        assert np.array_equal(scan.values(), sitk.GetArrayFromImage(image))


def test_head_ct_has_simpleitks_order_and_is_refused_by_name(tmp_path):
    folder = need_data("studies") / "head-ct"
    series, files = one_series(folder), itk_files(folder)
    assert [str(each.source) for each in series.slices] == list(files)
    with pytest.raises(ImageError, match="uneven slice spacing"):
        read_volume(series)

    evenly_spaced = files[:10]
    with pytest.raises(ImageError, match="gantry tilt"):
        read(evenly_spaced)
    scan = read(evenly_spaced, shear=True)
    for index, file in enumerate(evenly_spaced):
        image = sitk.ReadImage(file)
        corner = image.TransformIndexToPhysicalPoint((500, 400, 0))
        np.testing.assert_allclose((scan.affine @ [index, 400, 500, 1])[:3], corner, atol=0.01)
        assert np.array_equal(scan.values()[index], sitk.GetArrayFromImage(image)[0])


@pytest.mark.parametrize("axes", ["RAS", "PIL"])
def test_nifti_is_read_and_written_as_simpleitk_does(tmp_path, axes):
    path = write_nifti(tmp_path / "in.nii.gz", VOLUME, placed((2, 0.5, 0.7), (10, 25, 5)), axes)
    scan = read(path.read_bytes())
    (tmp_path / "out.nii.gz").write_bytes(nifti_bytes(scan.stored, scan.affine))
    for name in ("in.nii.gz", "out.nii.gz"):
        image = sitk.ReadImage(tmp_path / name)
        np.testing.assert_allclose(scan.affine, itk_affine(image), atol=1e-4)
        assert np.array_equal(scan.stored, sitk.GetArrayFromImage(image))


@pytest.mark.parametrize("kind", [nibabel.Nifti1Image, nibabel.Nifti2Image])
def test_nifti_scaling_byte_order_units_and_extensions(kind):
    header = kind.header_class(endianness=">")
    image = kind(VOLUME.T[..., None] / 7, np.diag([0.002, 0.002, 0.004, 1]), header, dtype="i2")
    image.header.set_xyzt_units("meter")
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"note" * 50))
    scan = read(image.to_bytes())
    np.testing.assert_allclose(scan.values(), VOLUME / 7, atol=0.01)
    np.testing.assert_allclose(scan.geometry.spacing, (4, 2, 2), rtol=1e-6)


@pytest.mark.parametrize("axes", ["RAS", "PIL", "SLA"])
def test_a_nifti_file_of_one_slice_is_one_slice_in_any_axis_order(tmp_path, axes):
    sagittal = placed((1, 1, 1), (0, 90, 0))
    series = one_series(write_nifti(tmp_path / "a.nii", VOLUME[:1], sagittal, axes))
    assert (len(series.slices), series.fault) == (1, "one_slice")


def test_each_slice_keeps_its_own_rescale(tmp_path):
    slices, slopes = dicom_slices(VOLUME, RescaleIntercept=-5), [1, 1, 1, 0.5, 2, 1]
    for dataset, slope in zip(slices, slopes, strict=True):
        dataset.RescaleSlope = slope
    slices[1].compress(uid.RLELossless)
    expected = VOLUME * np.reshape(slopes, (-1, 1, 1)) - 5
    assert np.array_equal(read(write_dicom(tmp_path, slices)).values(), expected)


def test_a_header_too_long_for_this_process_is_read_by_a_worker(tmp_path):
    padding = [item(TextValue="x" * 2**20)]
    path = write_enhanced(tmp_path / "long.dcm", VOLUME, ContentSequence=padding)
    assert np.array_equal(read(path).stored, VOLUME)


def test_unusable_nifti_files_are_refused_by_name(tmp_path):
    def saved(values, affine):
        return nibabel.Nifti1Image(values, affine).to_bytes()

    good = gzip.compress(saved(VOLUME, np.eye(4)), 0)
    flipped = good[:2000] + bytes([good[2000] ^ 1]) + good[2001:]
    for content, cause in [
        (saved(np.stack([VOLUME] * 3, -1), np.eye(4)), "holds 3 volumes"),
        (saved(VOLUME.astype(np.complex64), np.eye(4)), "complex"),
        (saved(VOLUME, None), "no position, orientation or spacing"),
        (saved(np.where(VOLUME > 0, np.nan, 1), np.eye(4)), "NaN"),
        (saved(VOLUME, np.eye(4))[:-10], "truncated"),
        (good[:-100], "truncated"),
        (flipped, "damaged"),
    ]:
        with pytest.raises(ImageError, match=cause):
            read(content)


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(4, 351), st.integers(0, 255)), min_size=1, max_size=6))
def test_a_damaged_nifti_header_is_read_or_refused(changes):
    content = bytearray(gzip.decompress(nifti_bytes(VOLUME, placed())))
    for place, value in changes:
        content[place] = value
    try:
        scan = read(bytes(content))
    except ImageError:
        return
    assert np.isfinite(scan.affine).all()


def test_damaged_dicom_headers_give_a_volume_or_a_bad_image(tmp_path):
    rng = np.random.default_rng(0)
    slices = dicom_slices(VOLUME[:3], SeriesInstanceUID="1.2.3.4")
    files = [it.read_bytes() for it in sorted(write_dicom(tmp_path / "files", slices).iterdir())]
    enhanced = write_enhanced(tmp_path / "enhanced.dcm", VOLUME[:3]).read_bytes()
    outcomes = set()
    for first, *others in [files, [enhanced]] * 150:
        content = bytearray(first)
        for place in rng.integers(132, first.rindex(b"\xe0\x7f\x10\0"), 2):
            content[place] = rng.choice([0, 255, *b"019-.\\e"])
        try:
            outcomes.add(bool(np.isfinite(read([bytes(content), *others]).affine).all()))
        except ImageError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


def test_limits_are_kept_without_reading_voxels(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    header.set_data_offset(352)
    with pytest.raises(ImageTooLargeError, match="2,000 × 2,000 × 2,000 voxels"):
        one_series(gzip.compress(header.binaryblock))
    for source in five_encodings(tmp_path, VOLUME, placed()):
        for limit in ({"max_voxels": 2000}, {"max_slices": 5}, {"max_series_bytes": 5000}):
            with pytest.raises(ImageTooLargeError, match="limit"):
                one_series(source, Limits(**limit))


def test_no_more_is_inflated_than_the_header_describes():
    content = gzip.compress(gzip.decompress(nifti_bytes(VOLUME, placed())) + bytes(2**26), 1)
    tracemalloc.start()
    scan = read(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(scan.stored, VOLUME)
    assert peak < 2**24
