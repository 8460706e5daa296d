"""Other people's architectures: the graph matches PyTorch, and unmasked work is not repeated."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
from monai.networks.nets import UNet
from timm.models import SwinTransformer, VisionTransformer
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from dropweights.backends.embedded import open_session
from dropweights.calibration.outside_network import input_scaling
from dropweights.errors import InputError
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.release.masks import draw_masks
from dropweights_export import convert
from dropweights_export.graph.torch_export import explicit_graph
from dropweights_export.graph.verification import reference_logits
from dropweights_export.network_export import OwnEnsemble
from dropweights_export.run_export import describe_masks

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


class Unusual(nn.Module):
    """Masked values meet others whose batch axis is second, or folded into another."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 8, 8)
        self.even = nn.Conv2d(4, 4, 2, padding="same")
        self.rows, self.columns = nn.Linear(16, 16), nn.Linear(16, 3)

    def forward(self, x):
        x = self.stem(x)
        folded, second = x.reshape(-1, 16).tanh(), x.flatten(2).transpose(0, 1).sin()
        y = self.rows(folded) + folded * self.even(x).reshape(-1, 16)
        return self.columns(y.reshape(-1, 4, 16).transpose(0, 1) * second).mean(0)


def vit():
    return VisionTransformer(32, 8, num_classes=3, embed_dim=16, depth=2, num_heads=2)


def swin():
    return SwinTransformer(32, 4, 3, 3, embed_dim=12, depths=[2], num_heads=[2], window_size=4)


# The network, its layers, its members' rates, its products before any mask, and its features.
CASES = {
    "ResNet": (
        lambda: ResNet(BasicBlock, [1] * 4, 3), ["layer4.0.downsample.0", "fc"], [0.2], 11, 259
    ),
    "ViT, head": (vit, ["head"], [0.2, 0.4], 1 + 2 * 6, 3 + 3 * 16 + 16),
    "ViT, block": (vit, ["blocks.1.attn.qkv", "blocks.1.mlp.fc1"], [0.2], 1 + 6, 3 + 3 * 16 + 16),
    "Swin": (swin, ["layers.0.blocks.1.attn.proj"], [0.2], 1 + 6 + 3, 3 + 3 * 12 + 12),
    "U-Net": (
        lambda: UNet(2, 3, 2, (4, 8), (2,), num_res_units=1),
        ["model.2.1.conv.unit0.conv"], [0.2, 0.4], 5, 2 * (3 + 12),
    ),
    "U-Net, transposed": (
        lambda: UNet(2, 3, 2, (4, 8, 8), (2, 2)), ["model.1.submodule.2.conv", "model.2.conv"],
        [0.2], 3, 2 * (3 + 4 + 16),
    ),
    "unusual": (Unusual, ["even", "rows"], [0.2], 1, None),
}  # fmt: skip


def trace(network, layers, rates):
    members = [convert(network, layers, rate=rate, shape=(3, 32, 32)) for rate in rates]
    ensemble = OwnEnsemble(
        members, input_scaling(32, [0.4, 0.5, 0.6], [0.2, 0.3, 0.4], None, tiled=False)
    )
    return ensemble, explicit_graph(ensemble, Preprocessing(size=32, channels=3))


@pytest.fixture(scope="module", params=CASES)
def traced(request):
    torch.manual_seed(0)
    build, layers, rates, *expected = CASES[request.param]
    network = build()
    for parameter in network.parameters():
        # Otherwise all norms and biases are equal, and would be shared for the wrong reason.
        parameter.data += 0.05 * torch.randn_like(parameter)
    return *trace(network, layers, rates), *expected


def run(model, outputs, masks, pixels=PIXELS):
    return open_session(model.SerializeToString()).run(outputs, {"pixels": pixels, **masks})


@pytest.mark.parametrize(("batch", "passes"), [(1, 2), (3, 4)])
def test_the_graph_matches_pytorch(traced, batch, passes):
    ensemble, model, *_ = traced
    masks = draw_masks(describe_masks(ensemble), passes, seed=0)
    expected = reference_logits(ensemble, PIXELS[:batch], masks)
    found = run(model, ["logits"], masks, PIXELS[:batch])[0]
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert np.ptp(expected, axis=2).max() > 1e-3


def test_the_unmasked_part_runs_once_for_all_passes_and_members(traced):
    ensemble, model, unmasked, _ = traced
    probed = onnx.ModelProto.FromString(model.SerializeToString())
    names = [node.output[0] for node in model.graph.node if node.op_type in PRODUCTS]
    names = [name for name in names if not name.startswith("features/")]
    probed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    few, many = (run(probed, names, draw_masks(describe_masks(ensemble), t, 0)) for t in (2, 5))
    growth = Counter(b.size / a.size for a, b in zip(few, many, strict=True))
    assert set(growth) == {1, 5 / 2}
    assert growth[1] == unmasked


def test_every_feature_depends_on_the_image_and_on_no_mask(traced):
    ensemble, model, _, width = traced
    one, other = (
        run(model, ["features"], draw_masks(describe_masks(ensemble), 2, seed))[0]
        for seed in (0, 1)
    )
    np.testing.assert_array_equal(one, other)
    assert one.shape[1] == (width or one.shape[1])
    assert (np.ptp(one, axis=0) > 1e-5).mean() > 0.8


def test_a_layer_that_does_not_get_the_batch_first_is_refused_by_name():
    with pytest.raises(InputError, match=r"cannot mask 'columns'.*first axis"):
        trace(Unusual(), ["columns"], [0.2])
