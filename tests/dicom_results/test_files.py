"""`predict --output --dicom`."""

import json

import numpy as np
import pytest
from PIL import Image
from pydicom import dcmread
from typer.testing import CliRunner

from dropweights.cli import app
from tests.cells import draw_cells
from tests.gateway.studies import enhanced, mr_series, saved, sources, values


def predict(*arguments):
    done = CliRunner().invoke(app, ["predict", "--dicom", "--json", *map(str, arguments)])
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("remote", [False, True])
def test_a_classifier_writes_a_report_for_each_dicom_file(
    remote, repository, server, images, tmp_path
):
    scans = mr_series(1, 2)
    where = ["--server", server.address] if remote else ["--repository", repository]
    given = ["--model", "shapes", *where, saved(scans, tmp_path), "--output", tmp_path]
    *answers, picture = predict(*given, images[0])
    assert "leave out --dicom" in picture["error"]
    for scan, answer in zip(scans, answers, strict=True):
        report = dcmread(answer["outputs"]["report"])
        assert sources(report) == {scan.SOPInstanceUID}
        assert values(report, "Decision") == [answer["decision"]]

    (whole,) = predict(*given, "--series")
    assert sources(dcmread(whole["outputs"]["report"])) == {it.SOPInstanceUID for it in scans}


def test_the_seg_of_one_frame_is_its_mask_and_points_at_it(cells_repository, tmp_path):
    pixels = [draw_cells(np.random.default_rng(seed), 64, 80)[0] for seed in range(4)]
    folder = saved(
        [enhanced(mr_series(1, pixels=pixels, PixelSpacing=[1, 1]), range(4))], tmp_path / "in"
    )
    given = ["--model", cells_repository / "cells", folder, "--output", tmp_path / "out"]
    written = {frame: predict(*given, "--frame", frame)[0]["outputs"] for frame in range(4)}
    accepted = {frame: files for frame, files in written.items() if "seg" in files}
    assert len(accepted) > 1
    for frame, files in accepted.items():
        seg, mask = dcmread(files["seg"]), np.asarray(Image.open(files["mask"]))
        assert np.array_equal(seg.pixel_array, [mask == 1, mask == 2])
        (derivation,) = seg.PerFrameFunctionalGroupsSequence[0].DerivationImageSequence
        assert derivation.SourceImageSequence[0].ReferencedFrameNumber == frame + 1
        assert dcmread(files["uncertainty"]).SegmentationType == "FRACTIONAL"
