from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

from dropweights.backends.embedded import open_session
from dropweights.errors import ReleaseError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.release.binding import bind
from dropweights.release.masks import draw_masks
from dropweights_export.graph.torch_export import explicit_graph
from dropweights_export.graph.verification import reference_logits, verify
from dropweights_export.nn.layers import DropWeights
from dropweights_export.nn.networks import Ensemble, build_ensemble
from dropweights_export.recipes.schema import load_recipe
from dropweights_export.run_export import describe_masks

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 1, 32, 32), dtype=np.uint8)


class Skipping(nn.Module):
    """Joins masked and unmasked values, and reshapes with a batch size taken before any mask."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(1, 4, 3, stride=4)
        self.branch = DropWeights(nn.Conv2d(4, 4, 3, padding=1), 0.3)
        self.tokens = DropWeights(nn.Linear(64, 5), 0.2)
        self.last = nn.Linear(20, 3)

    def forward(self, x):
        batch, x = x.shape[0], self.stem(x)
        x = x + self.branch(x).relu()
        return self.last(self.tokens(x.reshape(batch, 4, 64)).reshape(batch, -1))


NETWORKS = {
    "paper-cnn": {"architecture": "paper-cnn", "widths": [8, 8]},
    "shared trunk, MC-Dropout": {"shared_trunk": True, "granularity": "input"},
    "masked convolutions, one member at rate 0": {"masked_stages": 2, "rates": [0, 0.4]},
    "skipping": None,
}


@pytest.fixture(scope="module", params=NETWORKS)
def traced(request, recipe_file):
    torch.manual_seed(0)
    changes = NETWORKS[request.param]
    if changes:
        ensemble = build_ensemble(load_recipe(recipe_file).changed("network", **changes), 3)
    else:
        ensemble = Ensemble([Skipping(), Skipping()])
    for module in ensemble.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.normal_(module.weight)
            nn.init.normal_(module.running_mean, std=0.3)
    return ensemble.eval(), explicit_graph(ensemble, Preprocessing(size=32))


@pytest.mark.parametrize(("batch", "passes"), [(1, 1), (3, 2), (2, 7)])
def test_the_explicit_graph_matches_pytorch_for_any_t(traced, batch, passes):
    ensemble, model = traced
    masks = draw_masks(describe_masks(ensemble), passes, seed=passes)
    feeds = {"pixels": PIXELS[:batch], **masks}
    logits = open_session(model.SerializeToString()).run(["logits"], feeds)[0]
    np.testing.assert_allclose(logits, reference_logits(ensemble, PIXELS[:batch], masks), atol=2e-5)


def test_the_bound_graph_passes_verification(traced):
    ensemble, model = traced
    graphs = bind(model.SerializeToString(), draw_masks(describe_masks(ensemble), 4, seed=0))
    verify(ensemble, graphs, PIXELS)
    bound = onnx.load_from_string(graphs.bound)
    onnx.checker.check_model(bound, full_check=True)
    assert [value.name for value in bound.graph.input] == ["pixels"]
    assert bound.ir_version <= 10
    assert [(opset.domain, opset.version <= 21) for opset in bound.opset_import] == [("", True)]
    assert b".py" not in graphs.bound


def test_verification_catches_other_masks_and_passes_that_are_all_alike(traced):
    ensemble, model = traced
    explicit, layers = model.SerializeToString(), describe_masks(ensemble)
    graphs = bind(explicit, draw_masks(layers, 4, seed=0))
    other = bind(explicit, draw_masks(layers, 4, seed=1))
    assert other.fingerprint != graphs.fingerprint
    with pytest.raises(ReleaseError, match="bound graph"):
        verify(ensemble, replace(graphs, bound=other.bound), PIXELS)
    alike = {name: mask[[0, 0, 0, 0]] for name, mask in graphs.masks.items()}
    with pytest.raises(ReleaseError, match="are the same"):
        verify(ensemble, bind(explicit, alike), PIXELS)


def test_onnxs_reference_implementation_agrees_with_the_release(predictor):
    pixels, logits = predictor.release.canary()
    model = onnx.load(predictor.release.folder / "model.onnx")
    found = ReferenceEvaluator(model).run(
        ["logits"], {"pixels": pixels, **predictor.release.masks()}
    )
    np.testing.assert_allclose(found[0], logits, atol=1e-3)
