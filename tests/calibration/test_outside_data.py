"""The training and held-out images of a network that was trained elsewhere."""

import numpy as np
import pytest

from dropweights.calibration.outside_data import divide, read_data
from dropweights.errors import InputError
from tests.imaging.encodings import dicom
from tests.policy.synthetic import BINARY, policy

DRAFT = policy(alpha=0.5, miss_caps=dict.fromkeys(BINARY)).manifest


def scans(folder, patients, column):
    """One DICOM image for each patient id, grouped by that id or by a `column` of other names."""
    folder.mkdir()
    rows = ["path,label,group"]
    for row, patient in enumerate(patients):
        random = np.random.default_rng([row, *folder.name.encode()])
        pixels = random.integers(0, 256, (32, 32), np.uint8)
        (folder / f"{row}.dcm").write_bytes(dicom(pixels, PatientID=patient))
        rows.append(f"{row}.dcm,{BINARY[row % 2]}," + f"{folder.name}-{row}" * column)
    (folder / "manifest.csv").write_text("\n".join(rows))
    return read_data(folder, "classification", "")


@pytest.mark.parametrize("columns", [(False, False), (True, False), (False, True)])
def test_a_training_patient_is_refused_however_each_set_is_grouped(tmp_path, columns):
    trained = scans(tmp_path / "old", "abcdefgh", columns[0])
    held_out = scans(tmp_path / "new", "hijklmno", columns[1])
    with pytest.raises(InputError, match=r"^1 of the images .* DICOM patient id of a training"):
        divide(trained, held_out, DRAFT)


def test_group_columns_overrule_an_anonymisers_one_patient_id(tmp_path):
    trained, held_out = (scans(tmp_path / name, ["anon"] * 8, True) for name in ("old", "new"))
    assert len(divide(trained, held_out, DRAFT).of("calibration")) == 6


def test_files_that_are_left_out_are_reported(tmp_path):
    (tmp_path / "normal").mkdir()
    for name in ("normal/kept.dcm", "loose.dcm"):
        (tmp_path / name).write_bytes(dicom(np.eye(32, dtype=np.uint8)))
    skipped = []
    read_data(tmp_path, "classification", "", lambda path, why: skipped.append(path.name))
    assert skipped == ["loose.dcm"]
