import csv
import json
import shutil

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.cli import app
from dropweights.datasets.examples import read_examples, select_split
from dropweights.errors import InputError
from dropweights.release.manifest import Target
from tests.findings import FINDINGS, draw_findings
from tests.requirements import ROOT
from tests.series import (
    dicom_slices,
    shapes_volume,
    write_dicom,
    write_labelled_series,
    write_nifti,
)

TARGET = Target(alpha=0.1)


def run(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)))
    assert done.exit_code == 0, (done.output, done.exception)
    return done.stdout


def again(release, data, to, target=TARGET, **options):
    examples = read_examples(data, task=release.manifest.task.kind)
    return recalibrate(release, examples, to, calibration_set="series", target=target, **options)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_labelled_series(tmp_path_factory.mktemp("series"), 120)


@pytest.fixture(scope="module")
def calibrated(repository, site, tmp_path_factory):
    to = tmp_path_factory.mktemp("calibrated")
    options = "--repository", repository, "--data", site, "--to", to, "--alpha", 0.1
    assert "at most 10% of accepted series are wrong" in run(
        "calibrate", "--model", "shapes", *options
    )
    return Predictor("shapes", repository=to)


def test_the_series_gets_a_certificate_and_the_slices_keep_theirs(calibrated, predictor, images):
    manifest, series = calibrated.manifest, calibrated.manifest.series
    assert manifest.model_copy(update={"series": None, "version": 1}) == predictor.manifest
    assert calibrated.predict(images[0]).score == predictor.predict(images[0]).score
    assert series.roll_up.normal == "disc"
    assert series.certificate.miss_caps == dict.fromkeys(manifest.classes, 0.25)
    assert series.certificate.cases == 90
    assert "least likely to be disc" in (calibrated.release.folder / "MODEL_CARD.md").read_text()


def test_evaluate_decides_new_series_as_predict_does(calibrated, tmp_path):
    data = write_labelled_series(tmp_path, 30, seed=1)
    files = "--cases", tmp_path / "cases.csv", "--report", tmp_path / "report.html"
    results = run(
        "evaluate", "--model", calibrated.release.folder, "--data", data, "--json", *files
    )
    assert json.loads(results)["seen"] == 0
    assert "Each row of the data is a whole series" in (tmp_path / "report.html").read_text()
    with (tmp_path / "cases.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    for row in rows:
        answer = calibrated.predict_series(data / row["file"])
        assert (answer.decision, answer.score) == (row["decision"], float(row["score"]))
    right = [row["right"] == "1" for row in rows if row["decision"] == "accept"]
    assert len(right) >= 18
    assert np.mean(right) >= 0.9


@pytest.mark.parametrize(
    ("fault", "reason", "rule"),
    [
        (None, None, None),
        ("noise", "unfamiliar_image", None),
        ("text", "ineligible", "burned_in_text"),
        ("gap", "ineligible", "missing_slices"),
        ("short", "ineligible", "too_few_slices"),
    ],
)
def test_no_doubtful_slice_is_passed_over(calibrated, tmp_path, fault, reason, rule):
    volume = shapes_volume(["disc"] * 20 + ["square"] * 3 + ["disc"] * 20, seed=3)
    if fault == "noise":
        volume[5] = np.random.default_rng(0).integers(0, 256, (48, 48))
    slices = dicom_slices(volume)
    slices[5].BurnedInAnnotation = "YES" if fault == "text" else "NO"
    if fault == "gap":
        del slices[5]
    if fault == "short":
        del slices[3:]
    answer = calibrated.predict_series(write_dicom(tmp_path, slices))
    assert (reason in answer.reasons, answer.failed_rule) == (bool(fault), rule)
    assert fault or (answer.label, answer.decision) == ("square", "accept")


def test_calibrating_on_images_keeps_the_series_certificate_only_if_it_still_holds(
    calibrated, shapes, tmp_path
):
    examples = select_split(read_examples(shapes), "test", "")
    for passes, kept in ((None, calibrated.manifest.series), (4, None)):
        options = {"calibration_set": "images", "target": TARGET, "passes": passes}
        assert (
            recalibrate(calibrated.release, examples, tmp_path, **options).manifest.series == kept
        )


def test_a_release_of_format_1_gains_a_series_certificate(site, images, tmp_path):
    old = Predictor("shapes", repository=ROOT / "tests" / "stored" / "releases-1")
    new = Predictor(again(old.release, site, tmp_path))
    assert new.manifest.series.certificate.cases == 90
    assert (new.manifest.certificate, new.release.reference()) == (old.manifest.certificate, None)
    assert new.predict(images[0]).score == pytest.approx(old.predict(images[0]).score)


def test_data_that_would_void_a_certificate_is_refused(calibrated, site, shapes, tmp_path):
    release, data = calibrated.release, shutil.copytree(site, tmp_path / "data")
    rows = (data / "manifest.csv").read_text()
    with pytest.raises(InputError, match="its own passes"):
        again(release, data, tmp_path / "to", passes=4)

    (data / "manifest.csv").write_text(f"{rows}\n{shapes / 'disc' / '0000.png'},disc,one-more")
    with pytest.raises(InputError, match="is a single image"):
        again(release, data, tmp_path / "to")

    trained = [np.asarray(Image.open(path)) for path in sorted(shapes.glob("disc/*"))[:10]]
    write_nifti(data / "trained.nii", np.array(trained))
    (data / "manifest.csv").write_text(f"{rows}\ntrained.nii,disc,one-more")
    with pytest.raises(InputError, match="a slice that was seen in training"):
        again(release, data, tmp_path / "to")


def test_each_finding_of_a_series_is_certified(findings_repository, tmp_path):
    rng, rows = np.random.default_rng(1), ["path,label,group"]
    for number in range(130):
        present = [name for name in FINDINGS if rng.random() < 0.5]
        slices = [draw_findings([name], rng) for name in [*present, *[None] * 4]]
        write_nifti(tmp_path / f"{number}.nii", rng.permutation(np.array(slices)))
        rows.append(f"{number}.nii,{'|'.join(present) or 'No Finding'},{number}")
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    release = again(
        Predictor("findings", repository=findings_repository).release, tmp_path, tmp_path
    )
    findings = release.manifest.series.certificate.findings
    assert [name for name, it in findings.items() if it.threshold is not None] == list(FINDINGS)
