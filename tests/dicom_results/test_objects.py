import math
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from pydicom import uid

from dropweights.dicom_results.identity import Reference, is_result
from dropweights.errors import ImageError
from dropweights.imaging.series.search import find_series
from dropweights.release.manifest import Code
from tests.dicom_results.answers import (
    ACCEPTED,
    dciodvfy_errors,
    objects,
    referred,
    segmented,
    with_findings,
)
from tests.gateway.studies import items, mr_series, predecessors, sources, values
from tests.imaging.encodings import dataset_of, picture
from tests.requirements import need_data, need_program

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")

MASK = np.random.default_rng(0).integers(3, size=(3, 48, 48), dtype=np.uint8)
ANSWERS = {
    "accepted": ACCEPTED,
    "referred": replace(referred(ACCEPTED, "non_finite"), score=math.nan, novelty=math.inf),
    "findings": with_findings(effusion=True, nodule=False),
    "findings, one referred": with_findings(effusion=True, nodule=None),
    "mask": segmented(MASK),
    "empty mask": segmented(MASK * 0, np.zeros(MASK.shape, np.float32)),
    "referred mask": referred(segmented(MASK)),
}


def all_text(dataset):
    return " ".join(str(it.value) for it in dataset.iterall() if it.VR not in ("OB", "OW", "SQ"))


@pytest.mark.parametrize("name", ANSWERS)
def test_every_object_is_valid_in_its_study_and_says_what_made_it(name, tmp_path):
    images = mr_series(1)
    for role, made in objects(ANSWERS[name], images).items():
        assert not dciodvfy_errors(made, tmp_path), role
        for keyword in ("PatientID", "PatientName", "StudyInstanceUID", "AccessionNumber"):
            assert made[keyword] == images[0][keyword]
        assert made.SeriesDescription.startswith("RESEARCH")
        (model,) = [it for it in made.ContributingEquipmentSequence if "DeviceSerialNumber" in it]
        assert (model.ManufacturerModelName, model.SoftwareVersions) == ("brain", "3")
        assert ACCEPTED.release in model.ContributionDescription
        assert "not a medical device" in model.ContributionDescription
        assert "DEMONSTRATION" not in all_text(made)


@pytest.mark.parametrize("folder", ["brain-mr/MR6", "head-ct"])
def test_the_objects_of_real_series_are_valid(tmp_path, folder):
    series = find_series([need_data("studies") / folder]).series[0]
    mask = np.zeros(series.shape, np.uint8)
    mask[len(mask) // 2 :, 100:120, 90:140] = 2
    for role, made in objects(segmented(mask, mask / np.float32(8)), series).items():
        # The MR's de-identification gave two things one UID, and a SEG must keep both.
        inherited = "StudyInstanceUID has same value as FrameOfReferenceUID"
        assert not [it for it in dciodvfy_errors(made, tmp_path) if inherited not in it], role


def test_a_film_without_geometry_and_with_an_invalid_header_gives_valid_objects(tmp_path):
    film = dataset_of(
        picture(),
        SOPClassUID=uid.ComputedRadiographyImageStorage,
        StudyInstanceUID="1.2.3",
        SeriesInstanceUID="1.2.3.1",
        PatientAge="42",
        PatientSex="Female",
        PatientBirthDate="19701340",
        StudyDate="2020.01.31",
        StudyTime="noon",
        Laterality="both",
        SpecificCharacterSet="ISO_IR 100",
        PatientName="Müller^Zoë",
    )
    made = objects(segmented(picture() // 100), [film])
    assert list(made) == ["mask", "uncertainty", "capture", "report"]
    for role, it in made.items():
        assert not dciodvfy_errors(it, tmp_path), role
        assert (it.PatientName, it.StudyDate, it.PatientBirthDate) == ("Müller^Zoë", "20200131", "")
    assert np.array_equal(made["mask"].pixel_array[1], picture() // 100 == 2)


def test_the_report_has_the_finding_its_uncertainty_and_the_certificate(tmp_path):
    images, code = mr_series(1), Code(value="393564001", scheme="SCT", meaning="Glioma")
    report = objects(ACCEPTED, images, {"glioma": code})["report"]
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert values(report, "Finding") == ["393564001"]
    assert values(report, "Decision") == ["accept"]
    assert values(report, "Certainty of Finding") == [87.5]
    assert values(report, "Epistemic uncertainty") == [0.05]
    assert values(report, "Algorithm Name") == ["brain"]
    (certificate,) = values(report, "Certificate")
    assert "at most 10% of accepted cases are wrong" in certificate
    assert "Miss cap" in certificate
    assert sources(report) == {it.SOPInstanceUID for it in images}

    report.save_as(tmp_path / "report.dcm")
    shown = subprocess.check_output([need_program("dsrdump"), "+Pl", tmp_path / "report.dcm"])
    assert b"Accepted: glioma" in shown


def test_only_a_segment_that_has_pixels_is_a_finding():
    assert values(objects(segmented(MASK // 2), mr_series(1))["report"], "Finding") == ["anterior"]


def test_the_report_ties_each_volume_to_its_segment():
    made = objects(segmented(MASK), mr_series(1))
    assert values(made["report"], "Volume") == [1.75, 1.25]
    assert values(made["report"], "Upper end of the interval") == [2]
    links = [it.ReferencedSOPSequence[0] for it in items(made["report"]) if it.ValueType == "IMAGE"]
    assert [
        (it.ReferencedSOPInstanceUID, it.ReferencedSegmentNumber)
        for it in links
        if "ReferencedSegmentNumber" in it
    ] == [(made["mask"].SOPInstanceUID, 1), (made["mask"].SOPInstanceUID, 2)]


@pytest.mark.parametrize("answer", [ACCEPTED, segmented(MASK), with_findings(effusion=False)])
def test_a_referral_shows_nothing_of_what_the_model_thought(answer):
    answer = referred(answer, "unfamiliar_image")
    made = objects(answer, mr_series(1))
    assert list(made) == ["capture", "report"]
    for it in made.values():
        assert "REFERRED" in it.SeriesDescription
        assert "does not mean normal" in all_text(it)
        assert not [word for word in (*answer.probabilities, "No Finding") if word in all_text(it)]
    assert values(made["report"], "Reason for referral") == answer.reasons
    assert not values(made["report"], "Finding") + values(made["report"], "Volume")

    other = replace(answer, label="no_tumor", probabilities={"glioma": 0.2, "no_tumor": 0.8})
    assert objects(other, mr_series(1))["capture"].PixelData == made["capture"].PixelData


def test_each_finding_is_decided_on_its_own():
    report = objects(with_findings(effusion=True, mass=False, nodule=None), mr_series(1))["report"]
    assert values(report, "Finding") == ["effusion"]
    assert values(report, "Certainty of Finding") == [90, 80]
    (conclusion,) = values(report, "Conclusion")
    assert conclusion.startswith("REFERRED")
    assert conclusion.endswith("effusion: present. mass: absent. nodule: REFERRED.")


def test_a_demonstration_marks_every_object():
    answer = segmented(MASK)
    plain = objects(answer, mr_series(1))
    stated = replace(answer.certificate, demonstration=True)
    made = objects(replace(answer, certificate=stated), mr_series(1))
    assert [it.SeriesDescription[:13] for it in made.values()] == ["DEMONSTRATION"] * 4
    assert all("DEMONSTRATION" in it.SegmentLabel for it in made["mask"].SegmentSequence)
    assert "DEMONSTRATION" in values(made["report"], "Notice")[0]
    assert made["capture"].Rows > plain["capture"].Rows


def test_uids_follow_from_the_release_and_the_images_alone():
    def uids(answer, images):
        made = objects(answer, images).values()
        return [it.SOPInstanceUID for it in made] + [it.SeriesInstanceUID for it in made]

    first = uids(ACCEPTED, mr_series(1))
    assert len(set(first)) == 4
    assert uids(ACCEPTED, mr_series(1, ImageComments="rewritten")[::-1]) == first
    assert not set(first) & set(uids(ACCEPTED, mr_series(1, 4)))
    assert not set(first) & set(uids(ACCEPTED, mr_series(1, StudyInstanceUID="1.2.3")))
    assert not set(first) & set(uids(replace(ACCEPTED, release="cd" * 32), mr_series(1)))


def test_our_objects_are_known_by_their_uids_or_by_their_manufacturer():
    for it in objects(segmented(MASK), mr_series(1)).values():
        assert is_result(it.SOPInstanceUID, it.SeriesInstanceUID, "")
        assert is_result("1.2.3", "1.2", it.Manufacturer)
        assert not is_result(it.SOPInstanceUID, "2.25.1", "SIEMENS")


def test_a_later_result_names_its_predecessor(tmp_path):
    earlier = objects(ACCEPTED, mr_series(1, 2))["report"]
    later = objects(ACCEPTED, mr_series(1), predecessors=[Reference(earlier.SOPInstanceUID)])
    assert predecessors(later["report"]) == {earlier.SOPInstanceUID}
    (study,) = later["report"].PredecessorDocumentsSequence
    assert study.ReferencedSeriesSequence[0].SeriesInstanceUID == earlier.SeriesInstanceUID
    assert earlier.SOPInstanceUID in later["capture"].ImageComments
    assert not dciodvfy_errors(later["report"], tmp_path)


def test_any_class_name_stays_one_value(tmp_path):
    names = ["background", "left\\right\n" + "ü" * 80, "腫瘍"]
    answer = replace(segmented(MASK), probabilities=dict.fromkeys(names, 0.3), model="m" * 64)
    made = objects(answer, mr_series(1))
    assert not [error for it in made.values() for error in dciodvfy_errors(it, tmp_path)]
    assert made["mask"].SegmentSequence[1].SegmentLabel == "RESEARCH 腫瘍"


def test_an_image_without_a_study_is_refused():
    with pytest.raises(ImageError, match="study, series and instance UIDs"):
        objects(ACCEPTED, [dataset_of(picture())])
