"""Releases as format 1 wrote them, with the answers that they gave then. Never renew them."""

import json
import shutil

import numpy as np
import pytest

from dropweights import Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.datasets.examples import read_examples
from dropweights.errors import ReleaseError
from dropweights.release import manifest, superseded
from dropweights.release.repository import find_release
from tests.cells import write_cells
from tests.release.test_releases import write_again
from tests.requirements import ROOT
from tests.shapes import write_shapes

STORED = ROOT / "tests" / "stored"
RELEASES = STORED / "releases-1"
ANSWERS = json.loads((STORED / "answers-1.json").read_text())


def recalibrated(release, examples, repository):
    target = release.manifest.certificate.target
    return recalibrate(release, examples, repository, calibration_set="site", target=target)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return read_examples(write_shapes(tmp_path_factory.mktemp("site"), {"all": 150}, seed=7))


@pytest.mark.parametrize("name", ANSWERS)
def test_it_answers_as_it_did(name):
    answer = Predictor(RELEASES / name.split("-")[0]).predict(STORED / "images-1" / name)
    then = ANSWERS[name]
    assert (answer.label, answer.reasons) == (then["label"], then["reasons"])
    assert answer.probabilities == pytest.approx(then["probabilities"], abs=1e-5)
    assert (answer.score, answer.novelty) == pytest.approx((then["score"], then["novelty"]), 1e-3)
    assert answer.prediction_set is None
    assert (answer.certificate.miss_caps, bool(answer.certificate.waived)) == ({}, True)


def test_recalibration_adds_caps_and_sets_and_forgets_nothing(site, tmp_path):
    old = find_release(RELEASES / "shapes")
    new = recalibrated(old, site, tmp_path)
    answer = Predictor(new).predict(STORED / "images-1" / "shapes-ring.png")
    assert answer.certificate.miss_caps == dict.fromkeys(old.manifest.classes, 0.25)
    assert set(answer.prediction_set) <= {"ring"}
    assert new.manifest.preprocessing == old.manifest.preprocessing
    assert new.graph("model.onnx") == old.graph("model.onnx")
    assert np.isin(old.seen().calibrated, new.seen().calibrated).all()
    assert len(new.seen().calibrated) == len(old.seen().calibrated) + 2 * len(site)
    assert (old.reference(), len(new.reference().score)) == (None, new.manifest.certificate.cases)


def test_a_recalibrated_segmentation_counts_dice_by_class(tmp_path):
    old, data = find_release(RELEASES / "cells"), write_cells(tmp_path, {"all": 48}, seed=7)
    new = recalibrated(old, read_examples(data, task="segmentation"), tmp_path / "models")
    assert (old.manifest.task.dice, new.manifest.task.dice) == ("pooled", "per-class")


def test_superseded_weights_say_so_and_never_mix(site, predictor, tmp_path, monkeypatch, caplog):
    old = find_release(RELEASES / "shapes")
    for module in (manifest, superseded):
        monkeypatch.setattr(module, "SUPERSEDED", (old.manifest.weights,))
    own = recalibrated(old, site, tmp_path)
    assert Predictor("shapes", repository=tmp_path).predict(site[0].path).certificate.superseded
    assert "superseded" in caplog.text
    assert b"superseded" in own.read("MODEL_CARD.md")

    with pytest.raises(ReleaseError, match="would mix superseded weights"):
        write_again(predictor.release, tmp_path)
    shutil.copytree(predictor.release.folder, tmp_path / "shapes" / "1")
    with pytest.raises(ReleaseError, match="would mix superseded weights"):
        find_release("shapes", repository=tmp_path)
    assert find_release(own.folder).hash == own.hash
