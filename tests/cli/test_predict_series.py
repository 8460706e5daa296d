import json

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from pydantic_core import to_json
from typer.testing import CliRunner

from dropweights.cli import app
from dropweights.imaging.series.reading import read_volume
from dropweights.imaging.series.search import one_series
from tests.answers.test_slices import cells_volume
from tests.series import dicom_slices, shapes_volume, write_dicom, write_enhanced, write_nifti
from tests.server.rig import embedded

LABELS = ["disc", "ring", "square"]


@pytest.fixture(params=["here", "on a server"])
def run(request, repository):
    here = request.param == "here"
    where = (
        ["--repository", repository]
        if here
        else ["--server", request.getfixturevalue("server").address]
    )
    command = ["predict", "--model", "shapes", *where]
    return lambda *given: CliRunner().invoke(app, list(map(str, [*command, *given])))


def lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_a_mixed_folder_gets_an_answer_per_series(run, predictor, images, tmp_path):
    volume = shapes_volume([None, *LABELS])
    sources = [
        write_dicom(tmp_path / "study", dicom_slices(volume)),
        write_enhanced(tmp_path / "enhanced.dcm", volume),
        write_nifti(tmp_path / "volume.nii.gz", volume),
    ]
    (tmp_path / "preview.png").write_bytes(images[0].read_bytes())
    (tmp_path / "cut.nii").write_bytes(b"half")
    done = run("--series", "--json", tmp_path)
    found = {line.pop("file"): line for line in lines(done)}
    assert (done.exit_code, list(found.pop(str(tmp_path / "cut.nii")))) == (1, ["error"])
    assert "preview.png" in done.stderr
    assert len(found) == len(sources)
    for source in sources:
        found[str(source)].pop("answer_id", None)
        assert found[str(source)] == json.loads(
            to_json(predictor.predict_series(source).json_form())
        )

    table = run("--series", sources[0]).stdout
    assert "1 disc, 1 ring, 1 square" in table
    assert "no certificate for whole series" in table


def test_every_frame_is_answered(run, images, tmp_path):
    volume = shapes_volume(LABELS)
    tifffile.imwrite(tmp_path / "stack.tif", volume, photometric="minisblack")
    files = write_enhanced(tmp_path / "a.dcm", volume), write_nifti(tmp_path / "a.nii", volume)
    found = lines(run("--frame", "all", "--json", tmp_path / "stack.tif", *files, images[0]))
    assert [line["frame"] for line in found] == [0, 1, 2] * 3 + [0]
    assert [line["label"] for line in found[:3] + found[6:9]] == LABELS * 2
    for line in found[3:6]:
        (alone,) = lines(run("--frame", line["frame"], "--json", line["file"]))
        assert alone["label"] == line["label"]


def test_a_stack_is_written_whole_or_frame_by_frame(cells_repository, tmp_path):
    path = write_nifti(tmp_path / "scan.nii.gz", cells_volume()[1:])
    command = "predict", "--model", "cells", "--repository", cells_repository, "--output", tmp_path
    for way in (["--series"], ["--frame", "all"]):
        assert CliRunner().invoke(app, list(map(str, [*command, *way, path]))).exit_code == 0
    whole = nibabel.load(tmp_path / "scan.mask.nii.gz")
    frames = [np.asarray(Image.open(tmp_path / f"scan-frame{it}.mask.png")) for it in range(3)]
    assert np.array_equal(whole.get_fdata().T, frames)
    assert np.array_equal(whole.affine, nibabel.load(path).affine)

    respelled = tmp_path / ".." / tmp_path.name / path.name
    for way in (["--series", respelled], ["--frame", 2, path]):
        assert CliRunner().invoke(app, list(map(str, [*command, *way]))).exit_code == 0
    assert [it.name for it in tmp_path.glob("*.mask.nii.gz")] == ["scan.mask.nii.gz"]
    assert json.loads((tmp_path / "scan-2.answer.json").read_text())["frame"] == 2


def test_a_3d_model_answers_series_without_being_asked(
    organs, organs_repository, volume_segmenter, tmp_path
):
    scan = read_volume(one_series(organs / "images" / "000.nii.gz"))
    folder = write_dicom(tmp_path, dicom_slices(scan.stored, scan.affine))
    expected = json.loads(to_json(volume_segmenter.predict_series(folder).json_form()))
    with embedded(repository=organs_repository) as server:
        for where in (["--repository", organs_repository], ["--server", server.address]):
            command = ["predict", "--model", "organs", "--json", *where, folder]
            (line,) = lines(CliRunner().invoke(app, list(map(str, command))))
            assert {key: line[key] for key in expected} == expected
    assert expected["volumes_ml"]["dim"]["low"] is not None
