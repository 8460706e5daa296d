import subprocess
import sys
import tomllib

import pydicom
import pytest
from pydicom import uid
from pydicom.data import get_testdata_file

from dropweights.imaging.decoding import decode
from dropweights.imaging.eligibility import Eligibility
from tests.docs.pages import TESTED, block
from tests.imaging.encodings import PATIENT, dicom, item, picture
from tests.requirements import need_data

GREY = picture(4, 4)
DOCUMENTED = [block("docs/eligibility.md", words) for words in ('["MR"]', '["CR", "DX"]')]
TESTED.update(DOCUMENTED)
BRAIN, CHEST = (Eligibility(**tomllib.loads(it.text)["eligibility"]) for it in DOCUMENTED)


def failed(rules, **tags):
    return rules.failed_rule(decode(dicom(GREY, **{"Modality": "MR"} | tags)).header)


@pytest.mark.parametrize(
    ("tags", "rule"),
    [
        ({}, None),
        ({"Modality": ""}, None),
        ({"SeriesDescription": "t1_mprage_sag_p2", "ImageType": ["DERIVED", "SECONDARY"]}, None),
        ({"SeriesDescription": "Ax T2 FLAIR block", "BodyPartExamined": "BRAIN"}, None),
        ({"SeriesDescription": "T1+C", "ProtocolName": "Brain DWI + localizer"}, None),
        ({"SeriesDescription": "Sag T1", "StudyDescription": "MRI BRAIN AND C-SPINE"}, None),
        ({"StudyDescription": "IRM Crâne", "BodyPartExamined": "CRANE"}, None),
        ({"Modality": "CT"}, "modality"),
        ({"Modality": "", "SOPClassUID": uid.CTImageStorage}, "modality"),
        ({"Modality": "", "SOPClassUID": uid.EnhancedCTImageStorage}, "modality"),
        ({"BodyPartExamined": "CSPINE"}, "body_part"),
        ({"AnatomicRegionSequence": [item(CodeMeaning="Liver")]}, "body_part"),
        ({"SeriesDescription": "Sag T2", "StudyDescription": "MRI CERVICAL SPINE"}, "body_part"),
        ({"SeriesDescription": "T2 CSPINE", "BodyPartExamined": "HEAD"}, "body_part"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "localizer"),
        ({"SeriesDescription": "AAHScout_MPR"}, "localizer"),
        ({"SeriesDescription": "3-Plane Loc"}, "localizer"),
        ({"ImageType": ["DERIVED", "PRIMARY", "DIFFUSION", "ADC"]}, "image_type"),
        ({"SeriesDescription": "dADC"}, "series_description"),
        ({"ProtocolName": "ep2d_diff_3scan"}, "series_description"),
        ({"BurnedInAnnotation": "YES"}, "burned_in_text"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "for_processing"),
    ],
)
def test_the_documented_brain_rules(tags, rule):
    assert failed(BRAIN, **tags) == rule
    format_1 = Eligibility.only_modalities(["MR"])
    assert failed(format_1, **tags) == (rule if rule == "modality" else None)


def test_the_defaults_refuse_only_what_suits_no_model():
    assert Eligibility().failed_rule(None) is None
    assert failed(Eligibility(), Modality="US", BodyPartExamined="KNEE") is None
    assert failed(Eligibility(), SOPClassUID=uid.DigitalXRayImageStorageForProcessing)
    assert failed(Eligibility(), SeriesDescription="Topogram 0.6") == "localizer"


def test_lists_of_what_is_allowed():
    rules = Eligibility(image_types=["original"], series_descriptions=["T1", "*flair"])
    assert failed(rules, SeriesDescription="sT1W_3D", ImageType="ORIGINAL") == "series_description"
    assert failed(rules, SeriesDescription="T1W_3D", ImageType="ORIGINAL") is None
    assert failed(rules, SeriesDescription="T10") == "series_description"
    assert failed(rules, SeriesDescription="eFLAIR", ImageType="DERIVED") == "image_type"
    assert failed(Eligibility(sop_classes=[uid.MRImageStorage])) == "sop_class"


def test_each_enhanced_frame_is_judged_by_its_own_groups():
    groups = [
        item(),
        item(MRImageFrameTypeSequence=[item(FrameType=["DERIVED", "PRIMARY", "DIFFUSION"])]),
        item(FrameAnatomySequence=[item(AnatomicRegionSequence=[item(CodeMeaning="Neck")])]),
    ]
    data = dicom(GREY[None].repeat(3, 0), Modality="MR", PerFrameFunctionalGroupsSequence=groups)
    found = [BRAIN.failed_rule(decode(data, frame=index).header) for index in range(3)]
    assert found == [None, "image_type", "body_part"]


@pytest.mark.parametrize("phrase", ["(a+)+$", "t1|t2", "t*1", "*", " "])
def test_patterns_are_refused(phrase):
    with pytest.raises(ValueError, match="not a word or phrase"):
        Eligibility(series_descriptions=[phrase])


def test_real_files(tmp_path):
    def verdicts(rules, *paths):
        return {rules.failed_rule(decode(path, frame=0).header) for path in paths}

    study, files = need_data("studies") / "brain-mr", need_data("dicom")
    assert verdicts(BRAIN, *study.glob("MR6/*"), files / "emri_small.dcm") == {None}
    assert verdicts(BRAIN, *study.glob("MR[12]/*")) == {"localizer"}
    assert verdicts(BRAIN, *study.glob("MR5/*")) == {"image_type"}
    liver, shoulder = get_testdata_file("examples_overlay.dcm"), files / "MR2_UNCR.dcm"
    assert verdicts(BRAIN, liver, shoulder) == {"body_part"}
    head_ct = pydicom.dcmread(study.parent / "head-ct/10.dcm")
    del head_ct.Modality
    head_ct.save_as(tmp_path / "ct.dcm")
    assert verdicts(BRAIN, tmp_path / "ct.dcm") == {"modality"}
    assert verdicts(CHEST, files / "RG1_J2KI.dcm", files / "chest_pa_jpeg_baseline.dcm") == {None}
    assert verdicts(CHEST, files / "RG3_J2KI.dcm") == {"body_part"}


def test_a_header_holds_its_facts_and_shows_none():
    tags = {"StudyInstanceUID": "1.2", "SeriesInstanceUID": "1.3", "SeriesDescription": PATIENT}
    scan = decode(dicom(GREY, Manufacturer="Acme", StationName="MR2", **tags))
    header = scan.header
    assert (header.study_uid, header.series_uid, header.instance_uid) == ("1.2", "1.3", "1.2.3.4")
    assert (header.patient_id, header.scanner) == (PATIENT, "Acme / MR2")
    assert repr(scan) == "Scan(header=Header(modality='OT', ...))"


def test_it_imports_no_image_library():
    script = (
        "import sys, dropweights.imaging.eligibility\n"
        "print({'pydicom', 'numpy', 'PIL'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"set()\n"
