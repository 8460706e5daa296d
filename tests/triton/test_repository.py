"""What export writes, loaded by the real server."""

from contextlib import closing
from types import SimpleNamespace
from typing import get_args

import numpy as np
import onnx
import pytest
from tritonclient.grpc import InferInput

from dropweights import Client, Predictor
from dropweights.backends.triton import TritonBackend
from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError
from dropweights.inputs import stack
from dropweights.prediction import MapName
from dropweights.release.binding import bind
from dropweights.release.repository import bundled_repository
from dropweights.release.triton_config import bound_config, publish_explicit
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.run_export import export
from dropweights_export.training.loop import train
from tests.cells import draw_cells
from tests.findings import FINDINGS
from tests.requirements import need_data
from tests.serving import serving
from tests.shapes import RECIPE
from tests.tasks.test_multi_label import pytorch_passes
from tests.triton.changes import editing_config, write_redrawn


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-4, rel=0)
        for name in ("version", "label", "decision", "reasons"):
            assert getattr(ours, name) == getattr(theirs, name)


def test_the_bundled_release_answers_as_it_does_embedded(triton):
    examples = read_examples(need_data("brain"))
    paths = [example.path for example in examples if example.split == "test"][::4]
    assert len(paths) > 200
    triton.start(bundled_repository())
    flags = ("--repository", bundled_repository(), "--triton", triton.address)
    with serving(*flags) as server, Client(server.address) as client:
        found = list(client.predict_many("brain-mri", paths))
    assert triton.counts("brain-mri")[0] >= len(paths)
    assert_same(found, Predictor("brain-mri", repository=bundled_repository()).predict_many(paths))


def test_a_segmentation_has_the_same_maps_as_it_does_embedded(triton, cells_repository, segmenter):
    image, maps = draw_cells(np.random.default_rng(0), 150, 200)[0], get_args(MapName)
    triton.start(cells_repository)
    flags = ("--repository", cells_repository, "--triton", triton.address)
    with serving(*flags) as server, Client(server.address) as client:
        found = client.predict("cells", image, maps=maps).segmentation
    assert triton.counts("cells")[0] >= 12
    expected = segmenter.predict(image, maps=maps).segmentation
    np.testing.assert_equal(found.mask, expected.mask)
    for name in maps:
        np.testing.assert_allclose(found.maps[name], expected.maps[name], atol=1e-4)


def test_one_configuration_serves_versions_of_other_sizes(triton, copy, shapes, images, tmp_path):
    recipe = RECIPE.replace("[16, 16, 32]", "[8, 8, 8]").replace("passes = 5", "passes = 3")
    recipe = recipe.replace("epochs = 12", "epochs = 8") + "[referral]\nalpha = 0.9\n"
    (tmp_path / "small.toml").write_text(recipe.replace("[0.1, 0.3]", "[0.1, 0.2, 0.3]"))
    (tmp_path / "run").mkdir()
    train(load_recipe(tmp_path / "small.toml"), shapes, read_examples(shapes), tmp_path / "run")
    export(tmp_path / "run", copy)
    embedded = [Predictor("shapes", version, copy) for version in (1, 2)]
    first, second = (item.run(item.release.canary()[0]) for item in embedded)
    assert (np.array(first.logits.shape[1:3]) != second.logits.shape[1:3]).all()
    assert first.features.shape != second.features.shape

    triton.start(copy)
    flags = ("--repository", copy, "--triton", triton.address)
    with serving(*flags) as server, Client(server.address) as client:
        for version, predictor in enumerate(embedded, start=1):
            found = client.predict_many("shapes", images, version=version)
            assert_same(found, predictor.predict_many(images))


def test_an_edited_configuration_outlasts_the_next_version(copy, predictor):
    path = copy / "shapes" / "config.pbtxt"
    edited = "# Ours.\n" + path.read_text().replace("max_batch_size: 64", "max_batch_size: 128")
    path.write_text(edited)
    write_redrawn(predictor.release, copy, passes=7)
    assert path.read_text() == edited
    assert sorted(it.name for it in path.parent.glob("[!.]*")) == ["1", "2", "config.pbtxt"]


@pytest.mark.parametrize(("kind", "dtype"), [("uint8", np.uint8), ("float", np.float32)])
def test_spatial_logits_and_any_input_type_are_served(triton, tmp_path, kind, dtype):
    explicit = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 20]>
        tiles ({kind}[batch, 1, 4, 6] pixels)
            => (float[batch, 1, 1, 1, 4, 6] logits, float[batch, 24] features) {{
            grey = Cast<to = 1>(pixels)
            axes = Constant<value_ints = [1, 2]>()
            logits = Unsqueeze(grey, axes)
            features = Flatten(grey)
        }}""")
    bound = bind(explicit.SerializeToString(), {}).bound
    (tmp_path / "tiles" / "1").mkdir(parents=True)
    (tmp_path / "tiles" / "1" / "bound.onnx").write_bytes(bound)
    (tmp_path / "tiles" / "config.pbtxt").write_text(bound_config(bound))
    pixels = np.linspace(0, 255, 240).astype(dtype).reshape(10, 1, 4, 6)
    no_check = SimpleNamespace(weights=lambda outputs: outputs, canary=lambda *_: None)
    with closing(TritonBackend(triton.start(tmp_path).address, "tiles", 1, no_check)) as backend:
        backend.check_ready()
        np.testing.assert_array_equal(backend.run(pixels).logits, pixels[:, None, None])


def test_findings_have_pytorchs_probabilities(
    triton, findings, findings_network, findings_repository
):
    paths = sorted(findings.glob("*.png"))[-12:]
    model = Predictor("findings", repository=findings_repository)
    triton.start(findings_repository)
    flags = ("--repository", findings_repository, "--triton", triton.address)
    with serving(*flags) as server, Client(server.address) as client:
        answers = list(client.predict_many("findings", paths))
    found = [[answer.findings[name].probability for name in FINDINGS] for answer in answers]
    expected = pytorch_passes(findings_network, model, paths).mean(axis=1)
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


def test_the_stand_in_refuses_dims_that_the_runtime_does_not_infer(triton, copy):
    with editing_config(copy / "shapes") as config:
        config.output[0].dims[-1] = -1
    with pytest.raises(RuntimeError, match="logits: the model expects"):
        triton.start(copy)


def test_the_explicit_graph_takes_masks_of_any_number_of_passes(triton, copy, predictor, images):
    release = predictor.release
    name = publish_explicit(release, copy).name
    with pytest.raises(InputError, match="already exists"):
        publish_explicit(release, copy)
    assert Predictor("shapes", repository=copy).manifest.version == 1
    triton.start(copy)

    pixels = stack([predictor.prepare(image) for image in images[:3]])
    for passes in (1, release.manifest.passes):
        inputs = [InferInput("pixels", pixels.shape, "UINT8").set_data_from_numpy(pixels)]
        for key, mask in release.masks().items():
            part = mask[:passes]
            inputs.append(InferInput(key, part.shape, "BOOL").set_data_from_numpy(part))
        logits = triton.client.infer(name, inputs, client_timeout=30).as_numpy("logits")
        np.testing.assert_allclose(logits, predictor.run(pixels).logits[:, :, :passes], atol=1e-4)
