import pytest

from dropweights.cli.sources import choose, image_files
from dropweights.limits import DEFAULT_LIMITS
from tests.series import dicom_slices, shapes_volume, write_dicom


@pytest.mark.parametrize(("bad", "answered"), [("IM9999.dcm", ["b"]), ("cut.nii", ["a", "b"])])
def test_a_series_beside_an_unreadable_slice_is_not_answered(tmp_path, bad, answered):
    for name in "ab":
        write_dicom(tmp_path / name, dicom_slices(shapes_volume(["disc"] * 3)))
    (tmp_path / "a" / bad).touch()
    given = [str(tmp_path)]
    chosen = choose(image_files(given), given, DEFAULT_LIMITS, series=True, every_frame=False)
    assert chosen.names == [str(tmp_path / name) for name in answered]
    assert len(chosen.failed) == 3 - len(answered)
