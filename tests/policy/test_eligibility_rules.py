"""A release's eligibility rules, from the header to the answer and the certificate."""

import shutil
from dataclasses import replace

import numpy as np
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.cli import app
from tests.imaging.encodings import dicom
from tests.requirements import ROOT
from tests.shapes import CLASSES, draw_shape


def scan(label, rng, **tags):
    return dicom(np.asarray(draw_shape(label, rng)), **{"Modality": "MR"} | tags)


def test_an_ineligible_scan_is_referred_with_its_rule(predictor, client):
    rng = np.random.default_rng(0)
    for tags, reason, rule in [
        ({"SeriesDescription": "3-plane localizer"}, "ineligible", "localizer"),
        ({"BurnedInAnnotation": "YES"}, "ineligible", "burned_in_text"),
        ({"Modality": "CT"}, "wrong_modality", "modality"),
    ]:
        data = scan("ring", rng, **tags)
        for answer in (predictor.predict(data), client.predict("shapes", data)):
            assert (answer.reasons[0], answer.failed_rule) == (reason, rule)
    assert predictor.predict(scan("ring", rng)).failed_rule is None


def test_a_release_of_format_1_checks_only_the_modality():
    old = Predictor(ROOT / "tests" / "stored" / "releases-1" / "shapes")
    rng = np.random.default_rng(0)
    assert old.predict(scan("ring", rng, SeriesDescription="localizer")).failed_rule is None
    assert "wrong_modality" in old.predict(scan("ring", rng, Modality="CT")).reasons


def test_a_site_changes_the_rules_and_calibration_counts_only_eligible_scans(repository, tmp_path):
    rng, models = np.random.default_rng(1), shutil.copytree(repository, tmp_path / "models")
    for number in range(150):
        label, wrong = CLASSES[number % 3], CLASSES[(number + 1) % 3]
        (folder := tmp_path / "site" / label).mkdir(parents=True, exist_ok=True)
        patient = {"PatientID": f"p{number}", "Manufacturer": "Maker"}
        (folder / f"{number}.dcm").write_bytes(scan(label, rng, **patient))
        (folder / f"{number}-adc.dcm").write_bytes(
            scan(wrong, rng, SeriesDescription="ADC", **patient)
        )
    (tmp_path / "rules.toml").write_text('[eligibility]\nexcluded_series_descriptions = ["adc"]')
    options = {"--data": "site", "--to": "models", "--eligibility": "rules.toml"}
    command = [f"{option}={tmp_path / name}" for option, name in options.items()]
    assert CliRunner().invoke(app, ["calibrate", "--model", "shapes", *command]).exit_code == 0

    site = Predictor("shapes", repository=models)
    certificate = site.manifest.certificate
    assert (certificate.certified, certificate.images) == (True, certificate.cases)
    assert site.manifest.modalities == ("MR",)
    assert site.predict(folder / "149-adc.dcm").failed_rule == "series_description"
    header = site.prepare(folder / "149.dcm").header
    assert set(site.release.reference().scanner) == {header.scanner_hash}
    assert header.scanner_hash not in (0, replace(header, scanner="Other").scanner_hash)


def test_a_calibration_that_fails_names_the_rule_that_left_its_images_out(repository, tmp_path):
    rng = np.random.default_rng(2)
    for number in range(90):
        (folder := tmp_path / "site" / CLASSES[number % 3]).mkdir(parents=True, exist_ok=True)
        data = scan(folder.name, rng, PatientID=f"p{number}", BurnedInAnnotation="YES")
        (folder / f"{number}.dcm").write_bytes(data)
    options = {"--model": repository / "shapes", "--data": folder.parent, "--to": tmp_path / "new"}
    done = CliRunner().invoke(app, ["calibrate", *(f"{k}={it}" for k, it in options.items())])
    assert "images did not count, since they fail the eligibility rule burned_in" in done.output
