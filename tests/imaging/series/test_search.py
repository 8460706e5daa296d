import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from dropweights.errors import ImageError
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import find_series, one_series
from tests.series import dicom_slices, placed, write_dicom, write_enhanced, write_nifti

VOLUME = np.random.default_rng(0).integers(0, 900, (8, 16, 16), dtype=np.uint16)
UID = "1.2.3.4"


def test_a_mixed_folder_gives_each_series_once(tmp_path):
    first = dicom_slices(VOLUME, SeriesInstanceUID=UID)
    write_dicom(tmp_path, first[::2] + dicom_slices(VOLUME + 1))
    write_dicom(tmp_path / "deeper", first[1:])
    write_enhanced(tmp_path / "enhanced", VOLUME + 2)
    write_nifti(tmp_path / "volume.nii.gz", VOLUME + 3)
    Image.new("L", (8, 8)).save(tmp_path / "preview.png")
    (tmp_path / "README").write_text("Exported on a Monday.")
    (tmp_path / "empty.dcm").touch()

    found = find_series([tmp_path])
    offsets = {each.name: np.unique(read_volume(each).stored - VOLUME) for each in found.series}
    assert sorted(np.concatenate(list(offsets.values()))) == [0, 1, 2, 3]
    assert (offsets[UID], offsets[str(tmp_path / "volume.nii.gz")]) == (0, 3)
    assert {path.name for path, _ in found.skipped} == {"preview.png", "README"}
    assert [path.name for path, _ in found.failed] == ["empty.dcm"]
    with pytest.raises(ImageError, match="files: the file is empty"):
        one_series(tmp_path)
    (tmp_path / "empty.dcm").unlink()
    with pytest.raises(ImageError, match="hold 4 series"):
        one_series(tmp_path)


@pytest.mark.parametrize(
    ("affine", "tags"),
    [
        (placed(), {"EchoNumbers": 2}),
        (placed(), {"EchoTime": 90}),
        (placed(), {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}),
        (placed(), {"TemporalPositionIdentifier": 2}),
        (placed(), {"AcquisitionNumber": 2}),
        (placed(), {"PatientID": "another"}),
        (placed(degrees=(90, 0, 0)), {}),
    ],
)
def test_stacks_and_echoes_are_split(tmp_path, affine, tags):
    slices = dicom_slices(VOLUME, SeriesInstanceUID=UID)
    slices += dicom_slices(VOLUME + 1, affine, SeriesInstanceUID=UID, **tags)
    files = sorted(write_dicom(tmp_path, slices).iterdir())
    names = []
    for order in (files, files[::-1]):
        found = find_series(file.read_bytes() for file in order).series
        offsets = {np.unique(read_volume(each).stored - VOLUME).item(): each.name for each in found}
        assert offsets.keys() == {0, 1}
        names.append(offsets)
    assert names[0] == names[1]


def test_values_that_vary_within_one_stack_do_not_split_it(tmp_path):
    slices = dicom_slices(VOLUME)
    for index, dataset in enumerate(slices):
        dataset.AcquisitionNumber, dataset.EchoTime = index // 3, 10 + index / 100
        dataset.ImageOrientationPatient[1] = f"{index * 1e-5:.5f}"
    assert one_series(write_dicom(tmp_path, slices)).fault is None


@pytest.mark.parametrize(
    ("heights", "thicknesses", "fault", "cause"),
    [
        ([0, 3, 6, 12, 15], [3] * 5, "missing_slices", "missing"),
        ([0, 3, 9, 15, 24], [3] * 5, "missing_slices", "missing"),
        ([0, 3, 4, 7, 10], [3] * 5, "uneven_spacing", "uneven"),
        ([0, 3, 3, 6, 9], [3] * 5, "repeated_positions", "duplicate"),
        ([0, 3, 6, 10, 14], [3] * 5, "uneven_spacing", "uneven"),
        ([0, 2, 4, 9, 14], [2, 2, 2, 5, 5], "uneven_spacing", "uneven"),
    ],
)
def test_an_irregular_series_has_an_order_and_no_grid(tmp_path, heights, thicknesses, fault, cause):
    slices = dicom_slices(VOLUME[:5])
    for dataset, height, thickness in zip(slices, heights, thicknesses, strict=True):
        dataset.ImagePositionPatient, dataset.SliceThickness = [0, 0, height], thickness
    series = one_series(write_dicom(tmp_path, slices))
    assert (series.fault, series.affine) == (fault, None)
    assert [each.geometry.origin[2] for each in series.slices] == heights
    with pytest.raises(ImageError, match=cause):
        read_volume(series)


def test_a_repeated_uid_hides_no_other_pixels(tmp_path):
    slices = dicom_slices(VOLUME)
    write_dicom(tmp_path, slices)
    slices[3].compress(uid.RLELossless, generate_instance_uid=False)
    assert len(one_series(write_dicom(tmp_path, slices[3:4])).slices) == len(VOLUME)
    slices[4].PixelData = VOLUME[0].tobytes()
    assert one_series(write_dicom(tmp_path, slices[4:5])).fault == "repeated_positions"


def test_without_positions_the_instance_number_gives_the_order(tmp_path):
    slices = dicom_slices(VOLUME, ImagePositionPatient=None)
    series = one_series(write_dicom(tmp_path, slices))
    assert series.fault == "no_geometry"
    uids = [each.header.instance_uid for each in series.slices]
    assert uids == [dataset.SOPInstanceUID for dataset in slices[::-1]]


def test_one_slice_can_make_the_series_header_ineligible(tmp_path):
    slices = dicom_slices(VOLUME)
    slices[0].BurnedInAnnotation = "YES"
    series = one_series(write_dicom(tmp_path, slices))
    assert series.header.burned_in_text
    assert series.name not in repr(series)
