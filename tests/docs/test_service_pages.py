"""The README and the pages for integrators and operators, on made-up files.

The examples that need the chart are in tests/deploy/test_manual.py.
"""

import json
import re
import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from dropweights import Predictor
from dropweights.datasets.examples import read_examples
from dropweights.release.repository import bundled_repository
from dropweights_export.recipes.schema import load_recipe
from tests import cells, shapes
from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.imaging.encodings import dicom, non_image, picture
from tests.requirements import missing, need_program
from tests.triton.install import INSTALLED
from tests.triton.real import Triton

SCAN = picture(96, 128)
SERIES = np.stack([SCAN // divisor for divisor in (4, 3, 2, 1, 5)])


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """In a folder with the files that the examples name. `scans` is laid out as on a CD."""
    monkeypatch.chdir(tmp_path)
    files = {
        "scan.dcm": dicom(SCAN, Modality="MR"),
        "series.dcm": dicom(SERIES),
        "scans/AUTORUN.INF": b"[autorun]",
        "scans/DICOMDIR": non_image(uid.MediaStorageDirectoryStorage),
        "scans/DICOM/IM000001": dicom(SCAN, Modality="MR"),
        "scans/DICOM/SR000001": non_image(uid.BasicTextSRStorage),
    }
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content)
    Image.fromarray(cells.draw_cells(np.random.default_rng(0), 60, 80)[0]).save("slide.png")
    Path("slides").mkdir()
    shutil.copy("slide.png", "slides")
    with ExitStack() as cleanup:
        yield Reader(cleanup)


def briefly(script, name, small):
    """The script with one epoch of one small network, in place of the built-in recipe."""
    load_recipe(name)
    small = re.sub(r'name = ".*"', f'name = "{name}"', small).replace("[0.1, 0.3]", "[0.3]")
    Path("small.toml").write_text(small)
    return script.replace(f"train {name} ", "train small.toml --epochs 1 ")


@examples("README.md", shown="a photograph")
def test_the_demo_prints_what_the_readme_shows(reader, shown):
    def words(line):
        return [float(it) if it.replace(".", "").isdigit() else it for it in line.split()]

    printed = reader.shell("dropweights demo").splitlines()[2:]
    for line, found in zip(shown.splitlines(), printed, strict=False):
        assert words(found) == pytest.approx(words(line), abs=0.02)
    assert len(printed) >= len(shown.splitlines())


@examples("README.md", script="dropweights serve", code="import Client")
def test_own_images_and_a_server(reader, script, code):
    printed = reader.shell(script)
    answer = reader.python(code)["answer"]
    row = next(line.split() for line in printed.splitlines() if "IM000001" in line)
    assert row[1:3] == [answer.label, f"{answer.probabilities[answer.label]:.3f}"]
    assert Image.open("results/slide.mask.png").size == (80, 60)


@examples("README.md", script="dropweights train")
@examples("docs/gpu.md", int8="--precision int8")
def test_training_a_classifier(reader, script, int8):
    shapes.write_shapes(Path("scans"), {"train": 36, "test": 6})
    reader.shell(briefly(script, "brain-mri", shapes.RECIPE))
    assert Predictor("models/mine").predict("scan.dcm").model == "mine"
    assert "mine" in Path("report.html").read_text()
    reader.shell(int8.replace("RUN", "runs/first"))
    assert Predictor("REPOSITORY/brain-mri").manifest.precision == "int8"


@examples("docs/images.md", script="dropweights preview")
def test_previews(reader, script):
    reader.shell(script)
    assert np.array_equal(Image.open("scan.png"), SCAN)
    assert np.array_equal(Image.open("frame3.png"), SERIES[3])


@examples("docs/segmentation.md", use="--output", train="--out run", code="draw_panel")
def test_segmentation(reader, use, train, code):
    cells.write_cells(Path("site"), {"train": 10, "test": 2})
    for path in Path("site/masks").iterdir():
        Image.fromarray(np.asarray(Image.open(path)) > 0).save(path)
    reader.shell(use)
    assert "Dice" in Path("report.html").read_text()
    found = reader.python(code)
    assert np.array_equal(found["mask"], Image.open("results/slide.mask.png"))
    assert found["doubt"] == pytest.approx(np.load("results/slide.maps.npz")["epistemic"], abs=1e-5)
    assert Image.open("panel.png").mode == "RGB"
    reader.shell(briefly(train, "nuclei", cells.RECIPE))
    assert Predictor("models/nuclei").predict("slide.png").segmentation.mask.shape == (60, 80)


@examples("docs/segmentation.md", manifest="path,mask")
def test_a_manifest_of_masks(reader, manifest):
    for folder in ("images", "masks"):
        Path(folder).mkdir()
        shutil.copy("slide.png", f"{folder}/0001.png")
    Path("manifest.csv").write_text(manifest)
    (example,) = read_examples(Path("manifest.csv"), task="segmentation")
    assert example.mask.samefile("masks/0001.png")


@examples("docs/server.md", start="openssl")
@examples("docs/operating.md", load="dropweights loadtest")
def test_a_server_for_other_machines_and_its_load_test(reader, start, load):
    need_program("openssl")
    reader.shell(start.replace("--token-file", "--audit-log audit --token-file"))
    reader.shell(load.replace("--duration 60", "--duration 0.3"))
    assert Image.open("run.png").format == "PNG"
    records = [json.loads(line) for line in Path("audit").read_text().splitlines()]
    assert {(it["caller"]["token"], it["request_id"]) for it in records} == {("pacs", "loadtest")}


@examples("docs/triton.md", script="publish-masks", code="draw_masks")
def test_own_masks_on_triton(reader, script, code):
    if not INSTALLED.exists():
        missing("needs the real Triton server; run `make install-triton`")
    shutil.copytree(bundled_repository() / "brain-mri", "model_repository/brain-mri")
    reader.shell(script)
    with Triton() as triton:
        triton.start(Path("model_repository").resolve())
        logits = reader.python(code.replace("127.0.0.1:8001", triton.address))["logits"]
    assert logits.shape == (1, 6, 100, 4)
    assert logits.std(axis=2).min() > 0
