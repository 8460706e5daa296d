from collections import Counter
from copy import deepcopy

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch import nn

from dropweights.backends.embedded import open_session
from dropweights.graph import explicit
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.release.canary import disagreement
from dropweights.release.masks import draw_masks
from dropweights_export.graph import torch_export
from dropweights_export.graph.verification import reference_logits
from dropweights_export.nn.layers import DropWeights
from dropweights_export.nn.networks import Ensemble
from dropweights_export.run_export import describe_masks

INPUT = Preprocessing(size=32, channels=1)


def norm(smallest_gain):
    layer = nn.BatchNorm2d(4)
    with torch.no_grad():
        layer.weight.copy_(torch.linspace(smallest_gain, 2, 4))
        layer.bias.normal_()
        layer.running_mean.normal_()
        layer.running_var.uniform_(0.5, 2)
    return layer


def trunk(smallest_gain=0.5, **second):
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 3), nn.ReLU(), norm(smallest_gain), nn.MaxPool2d(2)),
        *(nn.Conv2d(4, 4, 3, **second), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )


def ensemble_of(trunks):
    return Ensemble([nn.Sequential(it, DropWeights(nn.Linear(4, 3), 0.3)) for it in trunks]).eval()


def exported(ensemble):
    """The graph, once it has matched PyTorch, and its features."""
    model = torch_export.explicit_graph(ensemble, INPUT)
    masks = draw_masks(describe_masks(ensemble), 3, seed=0)
    pixels = np.random.default_rng(0).integers(0, 256, (7, 1, 32, 32), dtype=np.uint8)
    logits, features = open_session(model.SerializeToString()).run(None, {"pixels": pixels} | masks)
    assert disagreement(logits, reference_logits(ensemble, pixels, masks)) < 1e-5
    return model.graph, features


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_normalisation_moves_only_where_that_is_exact():
    folded = [trunk(), trunk(bias=False, stride=2, dilation=2)]
    after_pooling = [trunk(padding=1), trunk(groups=2)]
    in_place = [trunk(smallest_gain=-1)]
    graph, _ = exported(ensemble_of([*folded, *after_pooling, *in_place]))
    makers = {node.output[0]: node.op_type for node in graph.node}
    before = Counter(makers[n.input[0]] for n in graph.node if n.op_type == "BatchNormalization")
    assert (before["MaxPool"], before["Relu"]) == (len(after_pooling), len(in_place))


def test_features_are_unchanged(monkeypatch):
    ensemble = ensemble_of([trunk()])
    _, features = exported(ensemble)
    monkeypatch.setattr(explicit, "simplify", lambda model: model)
    np.testing.assert_allclose(features, exported(ensemble)[1], atol=1e-4)


def test_equal_trunks_run_once():
    frozen = trunk()
    graph, _ = exported(ensemble_of([frozen, deepcopy(frozen), trunk(), deepcopy(frozen)]))
    assert Counter(node.op_type for node in graph.node)["MaxPool"] == 2


def test_borders_are_cropped_only_where_nothing_reads_them():
    def odd(**pooling):
        convolution = nn.Conv2d(1, 4, (4, 2), stride=(1, 2), dilation=(1, 2))  # To 29 × 15.
        pool = nn.MaxPool2d(2, **pooling)
        return nn.Sequential(convolution, nn.ReLU(), pool, nn.AdaptiveAvgPool2d(1), nn.Flatten())

    # The first member's maps are read whole, for the features.
    first = odd()
    trunks = [first, deepcopy(first), odd(), odd(ceil_mode=True), odd(padding=1)]
    graph, _ = exported(ensemble_of(trunks))
    assert Counter(node.op_type for node in graph.node)["MaxPool"] == len(trunks) - 1
    constants = {tensor.name: tensor for tensor in graph.initializer}
    [crop] = [node for node in graph.node if node.op_type == "Slice"]
    assert numpy_helper.to_array(constants[crop.input[2]]).tolist() == [31, 29]
