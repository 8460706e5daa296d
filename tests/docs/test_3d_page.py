"""The page on 3D networks, on made-up scans and with a smaller network."""

from contextlib import ExitStack
from pathlib import Path

import nibabel
import numpy as np
import pytest
from monai.networks.nets import UNet

from dropweights import Predictor
from dropweights_export.recipes import schema
from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.onnx_files import made, save
from tests.organs import as_nifti, draw_organs, write_organs

PAGE = "docs/3d-networks.md"


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as cleanup:
        yield Reader(cleanup)


@examples(PAGE, script="dropweights predict", code="predict_series")
def test_the_demonstration_answers_and_refers_what_is_no_hippocampus(reader, script, code):
    as_nifti(draw_organs(np.random.default_rng(0), (30, 40, 15))[0]).to_filename("crop.nii.gz")
    assert "unfamiliar_image" in reader.shell(script)
    written = np.asarray(nibabel.load("masks/crop.mask.nii.gz").dataobj)
    np.testing.assert_array_equal(reader.python(code)["mask"].T, written)


@examples(PAGE, script="dropweights train")
def test_training(reader, script, monkeypatch):
    recipe = schema.load_recipe("hippocampus").changed("network", widths=(4, 4))
    small = recipe.changed("training", epochs=1).changed("split", validation=0.2)
    monkeypatch.setattr(schema, "load_recipe", lambda _: small)
    write_organs(Path("crops"), {"train": 10, "test": 2})
    assert "Each structure's volume" in reader.shell(script)


@examples(PAGE, script="import-onnx")
def test_importing(reader, script):
    free = {"image": dict(enumerate("ncdhw"))}
    network = made(lambda: UNet(3, 1, 2, (2, 2), (2,)))
    save(network, "spleen.onnx", (1, 16, 16, 16), dynamic_axes=free)
    write_organs(Path("new-patients"), {"": 24})
    reader.shell(script.replace("96,96,96", "16,24,16"))
    rule = Predictor("spleen", repository="models").manifest.preprocessing
    assert (rule.shape, rule.spacing, rule.intensity.low) == ((1, 16, 24, 16), (1.5, 1.5, 2), -57)
