"""The bundled releases, on data that nothing in them was fitted on. `-s` shows the figures."""

import json
from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageOps
from scipy.stats import binomtest

from dropweights import Predictor
from dropweights.evaluation.scoring import score
from dropweights.release.repository import bundled_repository, model_folders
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
    assert sum(path.stat().st_size for path in bundled_repository().rglob("*")) <= 30e6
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


def test_brain_mri_is_accurate_and_its_bound_holds():
    scored = score(bundled("brain-mri"), split_of("brain-mri"))
    wrong, accepted = scored.wrong, scored.accepted
    assert not scored.seen.any()
    assert wrong.mean() <= 0.07
    assert accepted.mean() >= 0.8
    assert (scored.decisions.novelty > 1).mean() <= 0.03
    errors = binomtest(int(wrong[accepted].sum()), int(accepted.sum()), 0.05, "greater")
    assert errors.pvalue > 0.05


@pytest.mark.parametrize("kind", DRAWN)
def test_brain_mri_flags_drawn_images(kind):
    assert familiar_share("brain-mri", DRAWN[kind](np.random.default_rng(0)), kind) <= 0.02


@pytest.mark.parametrize("data", ["chest-xray", "nuclei"])
def test_brain_mri_flags_other_medical_images(data):
    assert familiar_share("brain-mri", paths_of(data), data) <= 0.02


def test_brain_mri_flags_inverted_scans():
    scans = (ImageOps.invert(Image.open(path).convert("L")) for path in paths_of("brain-mri"))
    assert familiar_share("brain-mri", map(np.asarray, scans), "inverted") <= 0.02


def test_brain_mri_refers_a_ct_by_its_modality():
    answer = bundled("brain-mri").predict(need_data("dicom") / "693_J2KR.dcm")
    assert "wrong_modality" in answer.reasons


def test_nuclei_segments_well_and_knows_its_wrong_pixels():
    done = cli("evaluate", "--model", "nuclei", "--data", need_data("nuclei"), "--json")
    results = json.loads(done.stdout)
    assert results["iou"] >= 0.84
    assert results["pixel_accuracy"] >= 0.97
    assert results["auroc"] >= 0.9
    assert results["referred_by_reason"]["unfamiliar_image"]["value"] <= 0.05


@pytest.mark.parametrize("data", ["brain-mri", "chest-xray"])
def test_nuclei_flags_other_medical_images(data):
    assert familiar_share("nuclei", paths_of(data)[::5], data) <= 0.02
