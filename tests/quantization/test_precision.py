import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, numpy_helper

from dropweights import Predictor
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.backends.protocol import Outputs
from dropweights.calibration import new_model
from dropweights.calibration.recalibration import recalibrate
from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError, ReleaseError
from dropweights.inputs import prepare, stack
from dropweights.quantization.precision import to_fp16, to_int8
from dropweights.quantization.verification import TOLERANCES, verify_precision
from dropweights.release.binding import bind
from dropweights.release.canary import disagreement
from dropweights.release.store import BOUND_GRAPH, EXPLICIT_GRAPH, NOVELTY
from dropweights_export import run_export
from dropweights_export.nn.layers import masked_layers, using_masks
from dropweights_export.nn.networks import build_ensemble, normalise
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.training.partition import partition
from dropweights_export.training.run import best_ensemble, read_run
from tests.shapes import write_shapes


@pytest.fixture(scope="module")
def scaled_on():
    """The batches that set int8's scales."""
    return []


@pytest.fixture(scope="module")
def releases(run_folder, scaled_on, tmp_path_factory):
    def watched(explicit, masks, batches, **options):
        scaled_on.extend(batches)
        return to_int8(explicit, masks, scaled_on, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(new_model, "to_int8", watched)
        return {
            name: run_export.export(run_folder, tmp_path_factory.mktemp(name), precision=name)
            for name in ("fp16", "int8")
        }


@pytest.fixture(scope="module")
def pixels(predictor, images):
    return stack([prepare(path, predictor.manifest.preprocessing) for path in images])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_release_answers_like_fp32_but_is_its_own(releases, precision, predictor, pixels):
    lowered = Predictor(releases[precision])
    manifest = lowered.manifest
    assert (manifest.precision, manifest.tolerance) == (precision, TOLERANCES[precision])
    assert manifest.fingerprint != predictor.manifest.fingerprint
    assert manifest.certificate.threshold is not None
    assert lowered.release.read(NOVELTY) != predictor.release.read(NOVELTY)
    found, exact = lowered.run(pixels), predictor.run(pixels)
    assert found.logits.dtype == found.features.dtype == np.float32
    assert 0 < disagreement(found.logits, exact.logits) < 0.1

    graphs = [
        onnx.load_from_string(it.release.graph(EXPLICIT_GRAPH)) for it in (lowered, predictor)
    ]
    assert graphs[0].graph.input == graphs[1].graph.input
    assert {node.domain for node in graphs[0].graph.node} == {""}


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_calibration_rebinds_with_more_passes(releases, precision, pixels, tmp_path):
    old = releases[precision]
    site = read_examples(write_shapes(tmp_path / "site", {"calibration": 120}, seed=1))
    target = old.manifest.certificate.target
    new = recalibrate(old, site, tmp_path, calibration_set="site", target=target, passes=8)
    before, after = (Predictor(release).run(pixels).logits for release in (old, new))
    assert (new.manifest.precision, after.shape[2]) == (precision, 8)
    assert disagreement(after[:, :, :5], before) < 1e-3


def test_scales_come_from_training_images_only(releases, scaled_on, shapes, run_folder):
    data = partition(read_examples(shapes), read_run(run_folder).recipe)
    parts = {p.tobytes(): image.part for p, image in zip(data.pixels, data.images, strict=True)}
    assert {parts[image.tobytes()] for batch in scaled_on for image in batch} == {"train"}


def test_int8_weights_cannot_saturate_a_cpu_without_vnni(releases):
    graph = onnx.load_from_string(releases["int8"].graph(BOUND_GRAPH)).graph
    weights = [t for t in graph.initializer if t.data_type == TensorProto.INT8 and len(t.dims) == 4]
    largest = max(np.abs(numpy_helper.to_array(t).astype(int)).max() for t in weights)
    assert 2 * 255 * largest < 2**15


def test_int8_in_floating_point_is_within_the_tolerance(releases, pixels):
    """That is how a runtime without integer kernels computes it."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    bound = releases["int8"].graph(BOUND_GRAPH)
    simulated = onnxruntime.InferenceSession(bound, options).run(["logits"], {"pixels": pixels})[0]
    integer = EmbeddedBackend(bound).run(pixels).logits
    assert max(map(disagreement, simulated, integer)) < TOLERANCES["int8"]


def test_fp16_rounded_at_every_layer_is_within_the_tolerance(releases, run_folder, pixels):
    """That is how a GPU computes it."""
    ensemble, masks = best_ensemble(run_folder, read_run(run_folder)), releases["fp16"].masks()
    first_pass = [torch.from_numpy(masks[name][0]) for name in masked_layers(ensemble)]
    x = normalise(torch.from_numpy(pixels)).half()
    with torch.no_grad(), using_masks(ensemble.half(), first_pass):
        rounded = torch.stack([member(x) for member in ensemble.members], dim=1).float().numpy()
    served = Predictor(releases["fp16"]).run(pixels).logits[:, :, 0]
    assert max(map(disagreement, rounded, served)) < TOLERANCES["fp16"]


def test_masked_convolutions_take_fp16_and_leave_int8_nothing(recipe_file, pixels):
    recipe = load_recipe(recipe_file).changed("network", masked_stages=3, rates=(0.2,))
    graphs = run_export.build_graphs(build_ensemble(recipe, 3).eval(), recipe)
    half = bind(to_fp16(graphs.explicit), graphs.masks)
    found, exact = (EmbeddedBackend(it.bound).run(pixels).logits for it in (half, graphs))
    assert 0 < disagreement(found, exact) < TOLERANCES["fp16"]
    with pytest.raises(InputError, match="int8 would gain nothing"):
        to_int8(graphs.explicit, graphs.masks, [pixels])


@pytest.fixture(scope="module")
def wide(recipe_file):
    """Two members whose first masked layers are large enough for int8."""
    torch.manual_seed(0)
    recipe = load_recipe(recipe_file).changed("network", hidden=(2048,))
    return run_export.build_graphs(build_ensemble(recipe, 3).eval(), recipe)


def integer_products(explicit):
    return [it.op_type for it in onnx.load_from_string(explicit).graph.node].count("MatMulInteger")


def test_large_heads_become_integers_under_any_masks(wide, pixels):
    lowered = to_int8(wide.explicit, wide.masks, [pixels])
    assert integer_products(lowered) == 2
    chance = np.random.default_rng(0)
    others = {name: chance.random((7, *it.shape[1:])) > 0.3 for name, it in wide.masks.items()}
    found, exact = (EmbeddedBackend(bind(it, others).bound) for it in (lowered, wide.explicit))
    logits, expected = found.run(pixels).logits, exact.run(pixels).logits
    assert np.abs(logits - expected).mean() < 0.05 * expected.std(axis=2).mean()
    assert disagreement(found.run(pixels[:1]).logits, logits[:1]) < 1e-6


def test_more_stays_in_fp32_until_the_result_is_acceptable(wide, pixels):
    tried = []

    def acceptable(explicit):
        tried.append(integer_products(explicit))
        return not tried[-1]

    lowered = to_int8(wide.explicit, wide.masks, [pixels], acceptable=acceptable)
    assert (tried, integer_products(lowered)) == ([2, 2, 2, 0], 0)


def test_pooling_after_a_float_convolution_stays_in_floats(tmp_path):
    recipe = load_recipe("paper-cnn").changed("network", rates=(0.2, 0.3))
    graphs = run_export.build_graphs(build_ensemble(recipe, 3).eval(), recipe)
    pixels = np.random.default_rng(0).integers(256, size=(2, 3, 64, 64), dtype=np.uint8)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "as-run.onnx")
    lowered = to_int8(graphs.explicit, graphs.masks, [pixels], (0,))
    onnxruntime.InferenceSession(bind(lowered, graphs.masks).bound, options)
    nodes = onnx.load(options.optimized_model_filepath).graph.node
    rounded = {node.output[0] for node in nodes if node.op_type == "QuantizeLinear"}
    pools = [node for node in nodes if node.op_type == "MaxPool"]
    assert pools
    assert not any(node.input[0] in rounded for node in pools)


class Fake:
    """Two classes, told apart by the first pixel."""

    def __init__(self, change=lambda logits, pixels: logits):
        self.change = change

    def run(self, pixels, timeout=None):
        score = pixels[:, 0, 0, 0].astype(np.float32) - 99.5
        logits = np.stack([score, -score], axis=1)[:, None, None]
        return Outputs(self.change(logits, pixels), score[:, None], np.zeros((len(pixels), 1)))


VALIDATION = np.split(np.arange(200, dtype=np.uint8).reshape(-1, 1, 1, 1), 25)


def test_one_label_in_a_hundred_may_change_and_no_more():
    def shifted(by):
        return Fake(lambda logits, _: logits + np.array([by, -by]))

    verify_precision("int8", shifted(2), Fake(), VALIDATION)
    with pytest.raises(ReleaseError, match="int8 changes 3 of 200 validation labels"):
        verify_precision("int8", shifted(3), Fake(), VALIDATION)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda logits, pixels: logits * (1 + 1e-5 * pixels.min()), "depend on its batch"),
        (lambda logits, pixels: logits * len(pixels), "depend on its batch"),
        (lambda logits, _: logits * np.inf, "overflows"),
    ],
)
def test_unsound_answers_are_refused(change, message):
    with pytest.raises(ReleaseError, match=message):
        verify_precision("int8", Fake(change), Fake(), VALIDATION)


def test_a_refused_export_writes_nothing(run_folder, tmp_path, monkeypatch):
    def blind(explicit, masks, batches, **options):
        return to_int8(explicit, masks, [np.full_like(next(batches), 64)], **options)

    monkeypatch.setattr(new_model, "to_int8", blind)
    with pytest.raises(ReleaseError, match="validation labels"):
        run_export.export(run_folder, tmp_path, precision="int8")
    assert not list(tmp_path.iterdir())
