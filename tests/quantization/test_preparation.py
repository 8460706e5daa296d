import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto
from torch import nn
from torchvision.models.resnet import BasicBlock

from dropweights.backends.embedded import open_session
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.quantization import precision
from dropweights.quantization.preparation import condition
from dropweights.quantization.weight_rounding import LEVELS, _compensated
from dropweights.release.canary import disagreement
from dropweights.release.masks import draw_masks
from dropweights_export.graph.torch_export import explicit_graph
from dropweights_export.nn.layers import DropWeights
from dropweights_export.nn.networks import Ensemble
from dropweights_export.run_export import describe_masks

BATCHES = list(np.random.default_rng(0).integers(256, size=(6, 8, 1, 32, 32), dtype=np.uint8))


@pytest.fixture(scope="module")
def graph():
    """Residual, depthwise and dilated layers. One map's channels differ a hundredfold in range."""
    torch.manual_seed(0)
    first, second = nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 16, 3, padding=1)
    gains = torch.logspace(-1, 1, 16)
    first.weight.data *= gains[:, None, None, None]
    first.bias.data *= gains
    second.weight.data /= gains[:, None, None]
    member = nn.Sequential(
        *(first, nn.ReLU(), nn.MaxPool2d(2), second, nn.ReLU(), BasicBlock(16, 16)),
        *(nn.Conv2d(16, 16, 3, groups=16), nn.ReLU(), nn.Conv2d(16, 16, 3, 2, 1, 2), nn.ReLU()),
        *(nn.Flatten(), DropWeights(nn.Linear(576, 8), 0.2), nn.ReLU(), nn.Linear(8, 3)),
    )
    ensemble = Ensemble([member]).eval()
    masks = draw_masks(describe_masks(ensemble), 3, 0)
    return explicit_graph(ensemble, Preprocessing(size=32)).SerializeToString(), masks


def outputs(explicit, masks):
    return open_session(explicit).run(["logits", "features"], {"pixels": BATCHES[0], **masks})


def test_equalising_leaves_logits_and_features_alone(graph):
    explicit, masks = graph
    model = onnx.load_from_string(explicit)
    condition(model, precision._worth_quantising(model.graph, masks, 0), BATCHES)
    assert any(node.input[1].startswith("equalised") for node in model.graph.node if node.input[1:])
    before, after = outputs(explicit, masks), outputs(model.SerializeToString(), masks)
    assert max(map(disagreement, after, before)) < 1e-5


def test_conditioning_at_least_halves_the_error(graph, monkeypatch):
    explicit, masks = graph

    def error():
        lowered = precision.to_int8(explicit, masks, BATCHES[1:], (0,))
        return np.abs(outputs(lowered, masks)[0] - outputs(explicit, masks)[0]).mean()

    conditioned = error()
    monkeypatch.setattr(precision, "condition", lambda *_: {})
    assert conditioned < error() / 2


def test_early_stages_stay_fp32_only_if_they_must(graph, monkeypatch):
    def integer_kernels():
        tensors = onnx.load_from_string(precision.to_int8(*graph, BATCHES)).graph.initializer
        return sum(it.data_type == TensorProto.INT8 and len(it.dims) == 4 for it in tensors)

    assert integer_kernels() == 4
    monkeypatch.setattr(precision, "MOVED_PROBABILITY", 0)
    assert integer_kernels() == 1


@pytest.mark.parametrize("seed", range(3))
def test_rounding_stays_on_the_grid_and_beats_the_nearest_step(seed):
    torch.manual_seed(seed)
    x = torch.randn(2000, 10) @ torch.randn(10, 150) + 0.1 * torch.randn(2000, 150) + 3
    weight, rows = torch.randn(6, 150), nn.functional.pad(x, (0, 1), value=1)
    rounded, shift = map(torch.from_numpy, _compensated(weight.numpy(), (rows.T @ rows).numpy()))
    step = rounded.abs().amax(dim=1, keepdim=True) / LEVELS
    torch.testing.assert_close(rounded / step, (rounded / step).round(), atol=1e-3, rtol=0)
    nearest = (weight / step).round() * step
    assert (x @ (rounded - weight).T + shift).norm() < (x @ (nearest - weight).T).norm() / 3
