import json
import shutil
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from monai import transforms
from torch import nn
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.cli import app
from dropweights.errors import InputError
from dropweights.inputs import prepare
from dropweights_export.training.run import best_ensemble, read_run
from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.findings import FINDINGS
from tests.imaging.encodings import dicom, picture
from tests.onnx_files import Then, import_without_pytorch, made, save
from tests.shapes import CLASSES, write_shapes

GREY = (1, 32, 32)


def unmasked(network):
    return nn.Sequential(*(getattr(layer, "layer", layer) for layer in deepcopy(network))).eval()


@pytest.fixture(scope="module")
def members(run_folder):
    """The trained members of the shapes run stand for a user's two folds."""
    return [unmasked(it) for it in best_ensemble(run_folder, read_run(run_folder)).members]


@pytest.fixture(scope="module")
def files(members, tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    wrapped = (Then(it, lambda y: y.softmax(1)) for it in members)
    return [save(it, folder / f"fold-{n}.onnx", GREY, batch=1) for n, it in enumerate(wrapped)]


@pytest.fixture
def options(shapes, tmp_path):
    return {
        "name": "own", "classes": ",".join(CLASSES), "size": 32, "mean": 0.25, "std": 0.25,
        "held-out": shapes, "held-out-split": "test", "to": tmp_path / "models", "alpha": 0.15,
    }  # fmt: skip


def words(files, options):
    return [*map(str, files), *(f"--{key}={it}" for key, it in options.items() if it is not None)]


def run(files, options):
    """In this process. Returns the predictor of the new release."""
    done = CliRunner().invoke(app, ["import-onnx", *words(files, options)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return Predictor(options["name"], repository=options["to"])


def test_folds_are_certified_in_int8_without_pytorch(files, options, shapes, images):
    more = {"trained-on": shapes, "trained-on-split": "train", "rate": "0.1,0.3"}
    more |= {"miss-cap": "ring=0.3", "precision": "int8"}
    done = import_without_pytorch(*words(files, options | more))
    assert "fold-1.onnx for classification, with masks on /network/" in done.stderr
    predictor = Predictor("own", repository=options["to"])
    manifest = predictor.release.manifest
    assert (manifest.members, manifest.passes, manifest.precision) == (2, 10, "int8")
    assert [layer.rate for layer in manifest.masked_layers] == [0.1, 0.3]
    assert manifest.certificate.miss_caps == {"disc": 0.25, "ring": 0.3, "square": 0.25}
    answers = list(predictor.predict_many(images))
    accepted = [(it, path) for it, path in zip(answers, images, strict=True) if not it.reasons]
    assert len(accepted) > 25
    assert all(answer.label == path.parent.name for answer, path in accepted)
    noise = np.random.default_rng(0).integers(0, 256, (48, 48), dtype=np.uint8)
    assert "unfamiliar_image" in predictor.predict(noise).reasons


def test_a_rate_of_0_gives_the_plain_deep_ensemble(files, members, options, images, tmp_path):
    (rules := tmp_path / "rules.toml").write_text('modalities = ["ct"]')
    predictor = run(files, options | {"rate": 0, "size": None, "eligibility": rules})
    manifest = predictor.release.manifest
    assert manifest.eligibility.modalities == ("CT",)
    assert (manifest.passes, manifest.certificate.certified) == (2, True)
    x = torch.tensor(prepare(images[0], manifest.preprocessing).pixels)[None] * (4 / 255) - 1
    with torch.no_grad():
        expected = torch.cat([it(x) / manifest.temperature for it in members]).softmax(1).mean(0)
    found = predictor.predict(images[0]).probabilities
    np.testing.assert_allclose(list(found.values()), expected, atol=1e-5)


def test_a_sigmoid_for_each_class_gives_findings(findings, findings_network, options, tmp_path):
    path = save(Then(unmasked(findings_network), torch.sigmoid), tmp_path / "net.onnx", GREY)
    options |= {"classes": ",".join(FINDINGS), "mean": 0, "std": 1, "intensity": "display"}
    options |= {"held-out": findings, "held-out-split": "calibration"}
    with pytest.raises(InputError, match="its classes can overlap"):
        run([path], options | {"task": "classification"})
    predictor = run([path], options)
    assert predictor.release.manifest.certificate.certified
    for row in (findings / "manifest.csv").read_text().splitlines()[-5:]:
        name, label, *_ = row.split(",")
        found = predictor.predict(findings / name).findings
        assert {it for it in found if found[it].present} == set(label.split("|")) - {"No Finding"}


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"classes": "disc,ring"}, r"fold-0.onnx returns \(3,\) per image.*2 classes"),
        ({"classes": "disc,Disc,ring"}, "same name"),
        ({"classes": "disc,,ring"}, "class has no name"),
        ({"task": "multi-label"}, "ends in a softmax"),
        ({"task": "segmentation"}, r"needs \(3, 32, 32\)"),
        ({"size": "64x32"}, "are 1 × 32 × 32, not 1 × 64 × 32"),
        ({"size": "big"}, "--size: 'big' is not"),
        ({"size": 10**6}, "from 16 to 1024"),
        ({"mean": None}, "give the mean and std"),
        ({"mean": "0.1,0.2,0.3"}, "have 3 values, but the network has 1 channel"),
        ({"mean": 128}, "divide both by 255"),
        ({"std": "nan"}, "std above 0"),
        ({"rate": 1}, "--rate needs"),
        ({"rate": "0.1,0.2,0.3"}, "--rate needs"),
        ({"intensity": "range=5"}, "--intensity: 'range=5' is not"),
        ({"intensity": "range=5,1"}, "low below high"),
        ({"held-out-split": None}, "name those to use with --held-out-split"),
        ({"trained-on-split": "train"}, "--trained-on-split needs --trained-on"),
        ({"miss-cap": "cube=0.1"}, "no class 'cube'"),
    ],
)
def test_options_that_do_not_fit_are_refused_and_nothing_is_written(files, options, changes, why):
    with pytest.raises(InputError, match=why):
        run(files, options | changes)
    assert not options["to"].exists()


@examples(
    "docs/own-network.md", script="--classes cyst", window="range=-160", table="[preprocessing]"
)
def test_the_manuals_imports_run_as_written(script, window, table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, (folder, count) in enumerate({"training": 9, "new-patients": 80}.items()):
        manifest = write_shapes(Path(folder), {"": count}, seed) / "manifest.csv"
        text = manifest.read_text()
        for old, new in zip(CLASSES, ("cyst", "mass", "normal"), strict=True):
            text = text.replace(f",{old},", f",{new},")
        manifest.write_text(text)
    free = {"image": {0: "n", 2: "height", 3: "width"}}
    trunk = nn.Conv2d(3, 8, 8, 8), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    save(made(lambda: nn.Sequential(*trunk, nn.Linear(8, 3))), "fold-1.onnx", dynamic_axes=free)
    for name in ("fold-2.onnx", "liver.onnx"):
        shutil.copy("fold-1.onnx", name)
    Path("liver.toml").write_text(table)
    stored = picture(150, 200).astype(np.uint16) * 4
    units = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -500}
    Path("scan.dcm").write_bytes(dicom(stored, WindowCenter=0, WindowWidth=80, **units))

    with ExitStack() as cleanup:
        reader = Reader(cleanup)
        reader.shell(script + window)
        printed = reader.shell("dropweights predict --json --model models/liver scan.dcm")
    assert list(json.loads(printed)["probabilities"]) == ["cyst", "mass", "normal"]
    manifest = Predictor("liver", repository=Path("models")).release.manifest
    assert (
        "96 × 128, RGB, rule `network-resize-1`" in Path("models/liver/1/MODEL_CARD.md").read_text()
    )
    assert manifest.class_codes["cyst"].scheme == "99LOCAL"
    theirs = transforms.Compose(
        [
            transforms.ScaleIntensityRange(-160, 240, 0, 1, clip=True),
            transforms.Resize((96, 128), mode="area"),
        ]
    )
    expected = theirs(stored[None].astype(np.float32) - 500).numpy().repeat(3, axis=0)
    np.testing.assert_allclose(
        prepare("scan.dcm", manifest.preprocessing).pixels, expected, atol=1e-4
    )
