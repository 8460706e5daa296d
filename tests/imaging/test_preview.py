import numpy as np
import pytest
import typer
from PIL import Image
from typer.testing import CliRunner

from dropweights.cli.preview import preview
from dropweights.errors import ImageError, InputError
from dropweights.inputs import prepare
from dropweights.release.repository import find_release
from tests.imaging.encodings import PATIENT, dicom, exif, picture, saved

GREY = picture()


def run(*args):
    app = typer.Typer()
    app.command()(preview)
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)


def test_it_writes_the_frame_at_source_size(tmp_path):
    (tmp_path / "scan").write_bytes(dicom(np.stack([GREY, 255 - GREY]), "MONOCHROME1"))
    with pytest.raises(ImageError, match="scan: the image has 2 frames"):
        run(tmp_path / "scan", "--output", tmp_path / "out.png")
    result = run(tmp_path / "scan", "--output", tmp_path / "out.png", "--frame", 1)
    assert "64 × 48, grey, modality OT" in result.output
    assert np.array_equal(Image.open(tmp_path / "out.png"), GREY)


def test_it_copies_no_metadata(tmp_path):
    tags = exif(6)
    tags[0x010E] = PATIENT
    (tmp_path / "a").write_bytes(saved(GREY, "PNG", exif=tags, icc_profile=PATIENT.encode()))
    run(tmp_path / "a", "--output", tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as image:
        assert (image.size, image.info) == ((48, 64), {})


@pytest.mark.parametrize("output", ["a.png", "other.png", "other.dcm"])
def test_it_never_overwrites_an_original(tmp_path, output):
    data = saved(GREY.astype("u2"), "PNG")
    for name in ("a.png", "other.png", "other.dcm"):
        (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError):
        run(tmp_path / "a.png", "--output", tmp_path / output)
    assert (tmp_path / output).read_bytes() == data


def test_it_replaces_its_own_preview_until_that_is_edited(tmp_path):
    source, output = tmp_path / "a.dcm", tmp_path / "out.png"
    for pixels in (GREY, 255 - GREY):
        source.write_bytes(dicom(pixels))
        run(source, "--output", output)
        with Image.open(output) as image:
            assert np.array_equal(image, pixels)
    Image.fromarray(GREY).save(output)
    with pytest.raises(InputError, match="overwrite"):
        run(source, "--output", output)


def test_it_shows_a_models_input(tmp_path):
    (tmp_path / "a.dcm").write_bytes(dicom(GREY))
    rule = find_release("brain-mri").manifest.preprocessing
    result = run(tmp_path / "a.dcm", "--output", tmp_path / "out.png", "--model", "brain-mri")
    assert rule.rule in result.output
    with Image.open(tmp_path / "out.png") as image:
        shown = np.atleast_3d(image).transpose(2, 0, 1)
    assert np.array_equal(shown, prepare(tmp_path / "a.dcm", rule).pixels)
