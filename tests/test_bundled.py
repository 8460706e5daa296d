"""The bundled releases, on data that nothing in them was fitted on. `-s` shows the figures."""

import json
from functools import cache
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps
from pydicom import dcmread, uid
from pydicom.data import get_testdata_file

from dropweights import Predictor
from dropweights.evaluation.scoring import score
from dropweights.release.repository import bundled_repository, model_folders
from tests.imaging.encodings import dicom, written
from tests.requirements import need_data
from tests.serving import cli
from tests.wrong_images import DRAWN, paths_of, split_of

bundled = cache(Predictor)


def familiar_share(model, images, kind):
    answers = bundled(model).predict_many(images)
    familiar = ["unfamiliar_image" not in answer.reasons for answer in answers]
    print(f"\n{model} ← {kind}: {sum(familiar)} of {len(familiar)} not flagged")
    return np.mean(familiar)


def test_they_are_small_certified_and_marked_as_demonstrations():
    assert sum(path.stat().st_size for path in bundled_repository().rglob("*")) <= 40e6
    for name in model_folders():
        manifest = bundled(name).manifest
        assert manifest.demonstration
        assert manifest.certificate.threshold is not None


def test_the_demo_refers_the_wrong_kind_of_image_and_takes_paths(tmp_path):
    (tmp_path / "mine.png").write_bytes(b"")
    done = cli("demo", tmp_path)
    photograph = next(line for line in done.stdout.splitlines() if line.startswith("a photograph"))
    assert "refer: unfamiliar_image" in photograph
    assert (done.returncode, done.stderr.count("mine.png: the file is empty")) == (1, 1)


def brain_scores(split, site=None):
    examples = [it for it in split_of("brain", split) if site in (None, it.columns["site"])]
    scored = score(bundled("brain-mri"), examples)
    assert not scored.seen.any()
    wrong, accepted = scored.wrong, scored.accepted
    print(f"\n{site or split}: right {1 - wrong.mean():.3f}, accepted {accepted.mean():.3f},")
    print(f"accepted and wrong {(wrong & accepted).mean():.3f}")
    return scored


def test_brain_mri_on_unseen_patients():
    certificate, scored = bundled("brain-mri").certificate, brain_scores("test")
    assert certificate.alpha == 0.15
    assert list(certificate.miss_caps.values()) == [0.25] * 4
    assert scored.wrong.mean() <= 0.1
    assert scored.accepted.mean() >= 0.7
    assert scored.wrong[scored.accepted].mean() <= 0.05
    assert (scored.decisions.novelty > 1).mean() <= 0.03


@pytest.mark.parametrize(("site", "most_missed"), [("web-b", 0.05), ("tcga-fg", 0.1)])
def test_brain_mri_at_unseen_sites(site, most_missed):
    scored = brain_scores("external", site)
    (outcomes,) = scored.outcomes
    missed = (scored.accepted & outcomes.gives["no_tumor"])[~outcomes.present["no_tumor"]].mean()
    print(f"tumours accepted as no_tumor {missed:.3f}")
    assert missed <= most_missed
    assert (scored.wrong & scored.accepted).mean() <= 0.1
    assert scored.accepted.mean() >= 0.4


def eight_orientations(pixels):
    """Each way to store an upright axial slice, with the directions of its rows and columns."""
    for stored, across, down in ((pixels, 0, 1), (pixels.T, 1, 0)):
        for x, y in ((1, 1), (1, -1), (-1, 1), (-1, -1)):
            directions = np.r_[x * np.eye(3)[across], y * np.eye(3)[down]]
            yield stored[::y, ::x].copy(), directions.tolist()


def test_brain_mri_ignores_the_stored_orientation_and_a_hot_pixel():
    tags = {"Modality": "MR", "SOPClassUID": uid.MRImageStorage}
    for path in paths_of("brain")[::80]:
        pixels = np.asarray(Image.open(path).convert("L"), np.uint16) * 4
        hot = pixels.copy()
        hot[20, 30] = 60_000
        files = [dicom(pixels, **tags), dicom(hot, **tags)] + [
            dicom(stored, ImageOrientationPatient=directions, **tags)
            for stored, directions in eight_orientations(pixels)
        ]
        plain, *others = bundled("brain-mri").predict_many(files)
        for other in others:
            assert other.probabilities == pytest.approx(plain.probabilities, abs=0.02)


def test_brain_mri_accepts_no_scan_that_it_is_not_meant_for():
    def without_modality(path):
        dataset = dcmread(BytesIO(path.read_bytes()))
        del dataset.Modality
        return written(dataset)

    studies = need_data("studies")
    scans = [get_testdata_file("examples_overlay.dcm", download=False)]  # A liver.
    scans += [without_modality(it) for it in sorted(studies.glob("head-ct/*"))]
    scans += sorted(studies.glob("brain-mr/MR[125]/*"))  # Localisers, and an ADC map.
    answers = list(bundled("brain-mri").predict_many(scans))
    by_pixels = sum(it.novelty > 1 or "uncertain" in it.reasons for it in answers)
    print(f"\n{by_pixels} of {len(answers)} would be referred by their pixels alone")
    assert {it.decision for it in answers} == {"refer"}


@pytest.mark.parametrize("kind", DRAWN)
def test_brain_mri_flags_drawn_images(kind):
    assert familiar_share("brain-mri", DRAWN[kind](np.random.default_rng(0)), kind) <= 0.02


@pytest.mark.parametrize("data", ["chest-xray", "nuclei"])
def test_brain_mri_flags_other_medical_images(data):
    assert familiar_share("brain-mri", paths_of(data)[:300], data) <= 0.02


def test_brain_mri_flags_inverted_scans():
    scans = (ImageOps.invert(Image.open(path).convert("L")) for path in paths_of("brain")[::4])
    assert familiar_share("brain-mri", map(np.asarray, scans), "inverted") <= 0.02


def test_brain_mri_refers_a_ct_by_its_modality():
    answer = bundled("brain-mri").predict(need_data("dicom") / "693_J2KR.dcm")
    assert "wrong_modality" in answer.reasons


def test_nuclei_segments_well_and_knows_its_wrong_pixels():
    done = cli("evaluate", "--model", "nuclei", "--data", need_data("nuclei"), "--json")
    results = json.loads(done.stdout)
    assert results["iou"] >= 0.865
    assert results["pixel_accuracy"] >= 0.97
    assert results["auroc"] >= 0.9
    assert results["referred_by_reason"]["unfamiliar_image"]["value"] <= 0.05


@pytest.mark.parametrize("data", ["brain", "chest-xray"])
def test_nuclei_flags_other_medical_images(data):
    assert familiar_share("nuclei", paths_of(data)[::10], data) <= 0.02
