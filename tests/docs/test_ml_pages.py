"""The pages for ML engineers, on made-up data. The own-network page is run in tests/export."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image

from dropweights import Client, Predictor
from dropweights.datasets.examples import Example, read_examples
from dropweights_export.recipes import schema
from dropweights_export.training.run import best_ensemble, read_run
from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.imaging.encodings import dicom, picture
from tests.shapes import write_shapes

BRAIN = ("glioma", "meningioma", "no_tumor", "pituitary")


@pytest.fixture
def reader(tmp_path, monkeypatch):
    """Recipes train for one epoch on small images, and a backbone starts from random weights."""
    load, create = schema.load_recipe, timm.create_model

    def small(source):
        chosen = load(source).changed("input", size=32).changed("training", epochs=1)
        return chosen.changed("network", rates=chosen.network.rates[:1])

    monkeypatch.setattr(schema, "load_recipe", small)
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained, **it: create(name, **it))
    monkeypatch.chdir(tmp_path)
    with ExitStack() as cleanup:
        yield Reader(cleanup)


@examples("docs/data.md", manifest="path,label")
def test_a_manifest(manifest, tmp_path):
    (tmp_path / "manifest.csv").write_text(manifest)
    rows = [line.split(",") for line in manifest.splitlines()[1:]]
    for path, *_ in rows:
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).touch()
    assert read_examples(tmp_path) == [Example(tmp_path / path, *rest) for path, *rest in rows]


@examples("docs/data.md", description="mask_values")
def test_a_description(description, tmp_path):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw" / "us7.png").touch()
    (tmp_path / "labels.csv").write_text("Nr,Histology,Woman\n7,1,w1")
    (tmp_path / "data.toml").write_text(description)
    expected = Example(tmp_path / "raw" / "us7.png", "malignant", "w1", None)
    assert read_examples(tmp_path / "data.toml") == [expected]


@examples("docs/training.md", script="dropweights export", tune="--from")
@examples("docs/explain.md", explain="dropweights explain")
def test_from_labelled_images_to_a_server_and_a_saliency_panel(reader, script, tune, explain):
    write_shapes(Path("scans"), {"train": 18, "test": 3})
    reader.shell(script)
    assert "my-model" in Path("report.html").read_text("utf-8")
    Path("scan.dcm").write_bytes(dicom(picture(48, 48), Modality="MR"))
    with Client(reader.server.address) as client:
        answer = client.predict("my-model", "scan.dcm")
    assert list(answer.probabilities) == ["disc", "ring", "square"]

    assert "Wrote scan.saliency.png" in reader.shell(explain)
    assert Image.open("scan.saliency.png").format == "PNG"

    write_shapes(Path("site"), {"train": 18}, seed=1)
    reader.shell(tune)
    assert read_run(Path("runs/site")).inherited


@examples("docs/training.md", toml="backbone =")
def test_a_backbones_recipe(reader, toml):
    Path("films.toml").write_text(toml)
    write_shapes(Path("films"), {"train": 9})
    reader.shell("dropweights train films.toml --data films --out run")
    ensemble = best_ensemble(Path("run"), read_run(Path("run")))
    names = [name for name, it in ensemble.shared.named_parameters() if it.requires_grad]
    assert names
    assert all("layer4" in name for name in names)


@examples("docs/chest-xray.md", script="dropweights train")
def test_chest_films(reader, script):
    write_shapes(Path("films"), {"train": 18, "test": 3})
    assert "chest-xray version 1 on test: 4 images" in reader.shell(script)
    assert "chest-xray" in Path("report.html").read_text("utf-8")


@examples("docs/calibration.md", calibrate="calibrate --model brain-mri")
@examples("docs/evaluation.md", evaluate="dropweights evaluate")
def test_a_site_evaluates_and_calibrates_a_bundled_model(reader, calibrate, evaluate):
    Path("site").mkdir()
    rows, random = ["path,label,group"], np.random.default_rng(0)
    for number in range(80):
        Image.fromarray(random.integers(0, 256, (32, 32), np.uint8)).save(f"site/{number}.png")
        rows.append(f"{number}.png,{BRAIN[number % 4]},{number}")
    Path("site/manifest.csv").write_text("\n".join(rows))

    assert "80 images in 80 groups" in reader.shell(evaluate)
    assert "referred every image" in Path("report.html").read_text("utf-8")

    reader.shell(calibrate)
    with Client(reader.server.address) as client:
        answer = client.predict("brain-mri", "site/0.png")
    assert answer.version == Predictor("brain-mri").manifest.version + 1
    assert answer.certificate.calibration_set == "Site A, 2027"


@examples("docs/calibration.md", script="--sensitivity")
def test_screening(reader, script, repository):
    shutil.copytree(repository, "models")
    write_shapes(Path(), {"calibration": 210}, seed=2)
    Path("manifest.csv").rename("enriched.csv")
    assert "At a prevalence of 2.0%, PPV is" in reader.shell(script)
