import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from monai import transforms
from monai.networks.nets import UNet
from PIL import Image
from torch import nn

from dropweights import Client, Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.datasets.examples import read_examples, select_split
from dropweights.errors import InputError
from dropweights.inputs import prepare
from dropweights.release.manifest import Target
from dropweights_export import convert, export_network
from dropweights_export.nn.layers import using_masks
from dropweights_export.training.run import best_ensemble, read_run
from tests.cells import draw_cells, write_cells
from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.imaging.encodings import dicom, picture
from tests.shapes import CLASSES, write_shapes

CODE = {"value": "R1", "scheme": "99LOCAL", "meaning": "Ring"}


@examples("docs/own-network.md", example="export_network", script="--model", rule="prepare")
def test_the_manuals_examples_run_as_written(example, script, rule, tmp_path, monkeypatch):
    assert len(example.splitlines()) < 10
    monkeypatch.chdir(tmp_path)
    for seed, (folder, count) in enumerate({"training": 9, "new-patients": 80}.items()):
        manifest = write_shapes(Path(folder), {"": count}, seed) / "manifest.csv"
        text = manifest.read_text()
        for old, new in zip(CLASSES, ("cyst", "mass", "normal"), strict=True):
            text = text.replace(f",{old},", f",{new},")
        manifest.write_text(text)
    torch.manual_seed(0)
    torch.save(torchvision.models.resnet18(num_classes=3).state_dict(), "resnet18.pt")

    exec(example, names := {})

    Path("scan.dcm").write_bytes(dicom(picture(48, 48)))
    with ExitStack() as cleanup:
        reader = Reader(cleanup)
        printed = reader.shell(script)
        with Client(reader.server.address) as client:
            answer = client.predict("lesions", "scan.dcm", samples=True)
    assert answer.label in printed
    release = Predictor("lesions", repository=Path("models")).release
    # The user's own pipeline, with the release's first mask.
    pixels = torch.tensor(reader.python(rule)["pixels"])
    x = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])(pixels / 255)
    network, (masks,) = names["network"], release.masks().values()
    assert network.training
    with torch.no_grad(), using_masks(network.eval(), [torch.from_numpy(masks[0])]):
        expected = (network(x[None])[0] / release.manifest.temperature).softmax(0)
    np.testing.assert_allclose(answer.samples[0][0], expected, atol=1e-4)
    assert list(answer.probabilities) == ["cyst", "mass", "normal"]
    assert answer.decision == "refer"  # Random weights certify nothing.


@pytest.fixture(scope="module")
def arguments(run_folder, shapes):
    """A trained member of the shapes run, stripped of its masks, stands for a user's network."""
    member = best_ensemble(run_folder, read_run(run_folder)).members[0]
    network = nn.Sequential(*(getattr(layer, "layer", layer) for layer in member))
    return {
        "networks": convert(network, "5", rate=0.2, shape=(1, 32, 32)),
        "name": "own",
        "classes": CLASSES,
        "size": 32,
        "mean": 0.25,
        "std": 0.25,
        "trained_on": (shapes, "train"),
        "held_out": (shapes, "test"),
    }


def test_only_held_out_groups_certify_and_training_images_stay_refused(arguments, shapes, tmp_path):
    release = export_network(repository=tmp_path, referral={"alpha": 0.15}, **arguments)
    certificate = release.manifest.certificate
    assert certificate.threshold is not None
    assert certificate.cases == 90 - 3 * 8
    predictor, examples = Predictor("own", repository=tmp_path), read_examples(shapes)
    assert predictor.predict(examples[0].path).label == examples[0].label
    noise = np.random.default_rng(0).integers(0, 256, (48, 48), dtype=np.uint8)
    assert "unfamiliar_image" in predictor.predict(noise).reasons

    def calibrate(split):
        chosen, target = select_split(examples, split, ""), Target(alpha=0.15)
        return recalibrate(release, chosen[:200], tmp_path, calibration_set="x", target=target)

    assert calibrate("test").manifest.certificate.threshold == pytest.approx(certificate.threshold)
    with pytest.raises(InputError, match="seen in training"):
        calibrate("train")


def test_a_hounsfield_network_gets_monais_input_and_rate_0_its_own_answer(arguments, tmp_path):
    network = nn.Sequential(*(getattr(it, "layer", it) for it in arguments["networks"])).eval()
    window = {"scale": "range", "low": -160, "high": 240, "to": (-1, 1)}
    changes = {
        "networks": convert(network, "5", rate=0, shape=(1, 32, 40)),
        "size": (32, 40),
        "mean": None,
        "std": None,
        "preprocessing": {"intensity": window, "interpolation": "area"},
        "eligibility": {"modalities": ["ct"]},
        "class_codes": {"ring": CODE},
        "referral": {"alpha": 0.15},
        "trained_on": None,
    }
    manifest = export_network(repository=tmp_path, **arguments | changes).manifest
    assert (manifest.passes, manifest.eligibility.modalities) == (2, ("CT",))
    assert manifest.class_codes["ring"].meaning == "Ring"

    stored = np.random.default_rng(0).integers(800, 1400, (70, 90), dtype=np.uint16)
    scan = dicom(stored, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    scale = transforms.ScaleIntensityRange(-160, 240, -1, 1, clip=True)
    x = transforms.Resize((32, 40))(scale(stored[None].astype(np.float32) - 1024)).as_tensor()
    np.testing.assert_allclose(prepare(scan, manifest.preprocessing).pixels, x, atol=1e-4)
    expected = (network(x[None])[0] / manifest.temperature).softmax(0).detach()
    answer = Predictor("own", repository=tmp_path).predict(scan)
    np.testing.assert_allclose(list(answer.probabilities.values()), expected, atol=1e-4)
    with pytest.raises(InputError, match="input shape or type"):
        export_network(repository=tmp_path, **arguments | {"referral": {"alpha": 0.15}})


def test_held_out_data_that_would_flatter_the_certificate_is_refused(arguments, shapes, tmp_path):
    def refuses(why, **changes):
        with pytest.raises(InputError, match=why):
            export_network(repository=tmp_path / "models", **arguments | changes)

    refuses("has the splits test, train; name those", held_out=shapes)
    refuses("has the splits test, train; name those", trained_on=(shapes, "train", "vall"))
    refuses("have the group", held_out=(shapes, "train"))
    refuses("it needs 299 error-free cases", referral={"alpha": 0.01})
    site = write_shapes(tmp_path / "site", {"": 81}, seed=1)
    Image.open(shapes / "disc/0000.png").save(site / "disc/0000.png", "BMP")
    refuses(r"1 of the images to calibrate on were seen in training.*0000\.png", held_out=site)
    (site / "manifest.csv").unlink()
    refuses("have no group", held_out=site)
    refuses("were seen in training", held_out=site, independent=True)
    for path in site.glob("*/*.png"):
        shutil.copy(site / "ring/0002.png", path) if path.name != "0002.png" else None
    refuses("from 1 patients", held_out=site, independent=True)
    assert not (tmp_path / "models").exists()


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda net: {"networks": nn.Sequential(net, nn.Softmax(1))}, "returns probabilities"),
        (lambda net: {"networks": [net, net[:5]]}, "no DropWeights layer"),
        (lambda net: {"networks": []}, "members"),
        (
            lambda net: {"networks": convert(net, "0.0", rate=0.1, shape=(1, 32, 32))},
            "'0.0' converted: it is the first layer",
        ),
        (lambda net: {"classes": [*CLASSES, "cube"]}, r"returns \(3,\) per image"),
        (lambda net: {"classes": ["disc", "Disc", "ring"]}, "same name"),
        (lambda net: {"mean": [0.5] * 3, "std": [0.5] * 3}, "fails on an input of shape"),
        (lambda net: {"mean": 64, "std": 64}, "divide both by 255"),
        (lambda net: {"std": 0}, "std above 0"),
        (lambda net: {"std": None}, "give the mean and std"),
        (lambda net: {"preprocessing": {"fitt": "pad"}}, "fitt"),
        (lambda net: {"preprocessing": {"size": 64}}, "argument size"),
        (lambda net: {"class_codes": {"cube": CODE}}, "not a class"),
        (lambda net: {"serving": {"pases": 5}}, "pases"),
        (lambda net: {"task": "regression"}, "task"),
    ],
)
def test_a_network_that_does_not_fit_its_description_is_refused(arguments, change, why, tmp_path):
    with pytest.raises(InputError, match=why):
        export_network(repository=tmp_path, **arguments | change(arguments["networks"]))


def test_a_monai_u_net_with_one_logit_segments_in_tiles(tmp_path):
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    network = UNet(2, 1, 1, (4, 8), (2,), norm="batch")
    network = convert(network, "model.2.conv", rate=0.1, shape=(1, 32, 32))
    optimiser = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(60):
        pairs = zip(*(draw_cells(rng, 32, 32) for _ in range(8)), strict=True)
        pixels, truth = (torch.tensor(np.array(it))[:, None] for it in pairs)
        logits = network((pixels / 255 - 0.5) / 0.5)
        optimiser.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(logits, (truth > 0).float()).backward()
        optimiser.step()
    data = write_cells(tmp_path / "data", {"": 40})
    for path in data.glob("masks/*"):
        Image.open(path).point(lambda value: value > 0).save(path)

    export_network(
        network, tmp_path, name="cells", classes=["background", "cell"], task="segmentation",
        size=32, mean=0.5, std=0.5, trained_on=None, held_out=data,
        serving={"passes": 3}, referral={"alpha": 0.2},
    )  # fmt: skip
    image, truth = draw_cells(rng, 70, 100)
    predictor = Predictor("cells", repository=tmp_path)
    assert predictor.release.manifest.preprocessing.rule == "robust-tile-2"
    answer = predictor.predict(image)
    found, true = answer.segmentation.mask > 0, truth > 0
    assert (found & true).sum() > 0.75 * (found | true).sum()
    assert answer.uncertainty.epistemic > 0
