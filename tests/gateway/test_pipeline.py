"""What becomes of a series, through a real gateway and PACS."""

import json
import shutil
import stat

import numpy as np
import pytest
from pydicom import dcmread, uid
from typer.testing import CliRunner

from dropweights.cli import app
from dropweights.gateway.spool import Spool
from tests.cells import draw_cells
from tests.gateway.nodes import Pacs, gateway, until
from tests.gateway.studies import SECRETS, mr_series, predecessors, sources, values
from tests.imaging.encodings import written
from tests.requirements import ROOT
from tests.serving import cli

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")


def failures(spool, *arguments):
    done = CliRunner().invoke(app, ["gateway-failures", "--spool", str(spool), *arguments])
    assert done.exit_code == 0, done.exception
    return done.stdout


def newest(pacs, images):
    """The report about exactly these images, once it is there."""
    wanted = {it.SOPInstanceUID for it in images}
    return until(lambda: [it for it in pacs.objects(images[0], "SR") if sources(it) == wanted])[0]


def test_an_image_gets_the_predictors_answer_and_an_audit_line(node, pacs, spool, study, predictor):
    images = mr_series(study, 1)
    assert node.store(images) == [0]
    report, expected = newest(pacs, images), predictor.predict(written(images[0]))
    assert expected.decision == "accept"
    assert values(report, "Finding") == [expected.label]
    assert values(report, "Predictive entropy in nats") == pytest.approx(
        [expected.uncertainty.entropy], rel=1e-4
    )
    assert [it.Modality for it in pacs.objects(images[0])] == ["OT", "SR"]
    lines = map(json.loads, (spool / "audit.jsonl").read_text().splitlines())
    (line,) = [it for it in lines if it["request_id"] == report.SOPInstanceUID]
    assert line["release_sha256"] == report.DeviceSerialNumber == expected.release


def test_a_series_without_a_certificate_of_its_own_is_referred(node, pacs, study):
    node.store(images := mr_series(study))
    assert "not_certified" in values(newest(pacs, images), "Reason for referral")


def test_two_views_without_positions_are_answered_one_by_one(node, pacs, study):
    node.store(
        images := mr_series(study, 2, ImagePositionPatient=None, ImageOrientationPatient=None)
    )
    for image in images:
        assert not predecessors(newest(pacs, [image]))


def test_repeats_and_our_own_results_add_nothing_and_late_slices_do(node, pacs, study):
    images = mr_series(study, 4)
    node.store(images[:3])
    first = newest(pacs, images[:3])
    node.rest()
    before, own = list(pacs.objects(images[0])), node.count("objects_total", outcome="own_result")
    assert node.store([*images[2::-1], *before]) == [0] * (3 + len(before))
    node.rest()
    assert pacs.objects(images[0]) == before
    assert node.count("objects_total", outcome="own_result") == own + len(before)

    node.store(images[3:])
    assert first.SOPInstanceUID in predecessors(newest(pacs, images))


def test_what_the_model_is_not_meant_for_is_left_out(node, pacs, study):
    (scan,), (note,) = mr_series(study, 1, Modality="CT"), mr_series(study, 1, number=2)
    note.SOPClassUID, note.Modality = uid.BasicTextSRStorage, "SR"
    del note.PixelData, note[0x00280000:0x00290000]
    assert node.store([scan, note]) == [0, 0]
    node.rest()
    assert {"modality", "not_an_image"} <= {it.get("rule") for it in node.logged("settled")}
    assert not pacs.objects(scan)


def test_a_format_1_release_is_not_asked_about_localisers(tmp_path):
    model = ROOT / "tests" / "stored" / "releases-1" / "shapes"
    with gateway(tmp_path / "spool", "--model", model, "--output", tmp_path / "out") as node:
        node.store(mr_series(1, 1, SeriesDescription="3-plane localizer"))
        assert until(lambda: node.logged("settled"))[0]["rule"] == "localizer"


def test_a_busy_pacs_is_asked_again(node, pacs, study):
    statuses = iter([0xA700, 0xA700])
    pacs.status = lambda dataset: next(statuses, 0)
    node.store(images := mr_series(study, 1))
    newest(pacs, images)
    assert len(pacs.objects(images[0])) == 2


def test_a_refused_object_is_kept_listed_and_retried(node, pacs, spool, study):
    pacs.status = lambda dataset: 0xA900 * (dataset.Modality == "OT")
    node.store(images := mr_series(study, 1))
    until(lambda: node.count("failed_series") == 1)
    assert [it.Modality for it in pacs.objects(images[0])] == ["SR"]
    assert "DICOM status A900" in failures(spool)

    pacs.status = lambda dataset: 0
    failures(spool, "--retry")
    until(lambda: len(pacs.objects(images[0])) == 2 and not node.count("failed_series"))
    assert "No series has failed" in failures(spool)


def test_a_damaged_image_fails_until_a_good_copy_comes_or_it_is_discarded(node, pacs, spool, study):
    good, bad = mr_series(study, 1), [*mr_series(study, 1), *mr_series(study, 1, number=2)]
    for image in bad:
        image.PixelData = image.PixelData[:100]
    assert node.store(bad) == [0, 0]
    until(lambda: node.count("failed_series") == 2)
    node.store(good)
    newest(pacs, good)
    until(lambda: node.count("failed_series") == 1)

    key = failures(spool).split()[0]
    assert dcmread(*(spool / "series" / key).glob("images/*")) == bad[1]
    failures(spool, "--discard", key)
    until(lambda: not node.count("failed_series"))
    assert not (spool / "series" / key).exists()


def test_no_name_log_or_metric_holds_anything_from_a_header(node, pacs, spool, study):
    odd = mr_series(
        study, 1, SeriesInstanceUID="../../Zyxwv", PatientAge="Zyxwv", StudyID="Zyxwv" * 9
    )
    assert node.store(odd) == [0]
    newest(pacs, odd)
    node.rest()
    paths = list(spool.parent.rglob("*"))
    assert [it for it in paths if not it.is_relative_to(spool)] == []
    texts = [node.log_path.read_text(), node.metrics_text(), (spool / "audit.jsonl").read_text()]
    texts += [*map(str, paths), *(it.read_text() for it in spool.glob("records/[!.]*"))]
    assert not [secret for secret in SECRETS for text in texts if secret in text]
    assert stat.S_IMODE(spool.stat().st_mode) == 0o700


def test_a_mask_goes_to_a_folder_and_the_images_are_deleted(cells_repository, segmenter, tmp_path):
    pixels = [draw_cells(np.random.default_rng(seed), 64, 80)[0] for seed in range(8)]
    accepted = next(it for it in pixels if segmenter.predict(it).decision == "accept")
    axial = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    images, spool, output = (
        mr_series(1, pixels=[accepted] * 2, **axial),
        tmp_path / "s",
        tmp_path / "o",
    )
    flags = ["--model", cells_repository / "cells" / "1", "--output", output, "--keep-hours", 0]
    with gateway(spool, *flags) as node:

        def deleted(times):
            until(lambda: len(node.logged("deleted its images")) == times)
            assert not list(spool.rglob("*.dcm"))

        node.store(images[:1])
        deleted(1)
        made = {it.SeriesNumber: it for it in map(dcmread, output.iterdir())}
        assert [made[it].Modality for it in sorted(made)] == ["OT", "SR", "SEG", "SEG"]
        mask = segmenter.predict(written(images[0])).segmentation.mask
        assert np.array_equal(made[9003].pixel_array, [mask == 1, mask == 2])

        shutil.rmtree(output)
        node.store(images[:1])
        deleted(2)
        node.store(images[1:])
        until(lambda: node.count("failed_series"))
        assert "send the whole series again" in failures(spool)
        assert not output.exists()
        node.store(images[:1])
        deleted(3)
        (report,) = [it for it in map(dcmread, output.iterdir()) if it.Modality == "SR"]
        assert (len(sources(report)), predecessors(report)) == (2, {made[9002].SOPInstanceUID})


def test_a_series_that_keeps_killing_the_gateway_is_set_aside(server, tmp_path):
    images, pacs = mr_series(1, 1), Pacs()
    flags = [tmp_path, "--model", "shapes", "--server", server.address, "--send", pacs.address]
    with gateway(*flags, "--settle", 600) as node, pacs:
        node.store(images)
    spool = Spool(tmp_path)
    (spool.folder(*spool.listed()) / "starts").write_bytes(bytes(10))
    with gateway(*flags) as node, pacs:
        until(lambda: node.count("failed_series"))
        assert "died 10 times" in failures(tmp_path)
        failures(tmp_path, "--retry")
        newest(pacs, images)


def test_a_demonstration_release_needs_its_flag(tmp_path):
    done = cli(
        "gateway",
        "--model",
        "nuclei",
        "--spool",
        tmp_path / "s",
        "--output",
        tmp_path / "o",
        "--port",
        0,
    )
    assert done.returncode == 1
    assert "--allow-demonstration" in done.stderr
