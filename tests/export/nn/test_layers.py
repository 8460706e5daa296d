import numpy as np
import pytest
import torch
from torch import nn

from dropweights_export.nn.layers import DropWeights, using_masks


def test_a_mask_scales_the_kept_weights_and_leaves_the_bias():
    torch.manual_seed(0)
    layer, x = DropWeights(nn.Linear(5, 3), 0.4).eval(), torch.randn(2, 5)
    mask = torch.rand(3, 5) > 0.4
    weight, bias = (parameter.detach().numpy() for parameter in layer.parameters())
    with torch.no_grad(), using_masks(layer, [mask]):
        found = layer(x)
    np.testing.assert_allclose(found, x.numpy() @ (weight * mask.numpy() / 0.6).T + bias, atol=1e-6)
    assert torch.equal(layer(x), layer.layer(x))


@pytest.mark.parametrize(
    "kind", ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d", "ConvTranspose3d"]
)
def test_masking_inputs_is_dropout(kind):
    torch.manual_seed(0)
    axes, extra = int(kind[-2]), {"output_padding": 1} if "Transpose" in kind else {}
    inner = getattr(nn, kind)(4, 2, 3, stride=2, padding=1, **extra)
    layer, x = DropWeights(inner, 0.5, "input").eval(), torch.randn(1, 4, *[6] * axes)
    mask = torch.tensor([True, False, False, True]).view(layer.mask_shape)
    with using_masks(layer, [mask]):
        torch.testing.assert_close(layer(x), inner(x * mask.view(4, *[1] * axes) / 0.5))
    assert layer.train()(x).shape == inner(x).shape


@pytest.mark.parametrize("granularity", ["weight", "input"])
@pytest.mark.parametrize("convolution", [False, True])
@torch.no_grad()
def test_training_noise_has_the_mean_and_spread_of_real_masks(granularity, convolution):
    torch.manual_seed(0)
    inner = nn.Conv2d(6, 2, 3) if convolution else nn.Linear(6, 2)
    layer, x = DropWeights(inner, 0.3, granularity), torch.randn(1, 6, *[3, 3] * convolution)
    noisy = torch.cat([layer.train()(x.expand(4, *x.shape[1:])) for _ in range(1000)])
    masked = []
    for mask in torch.rand(4000, *layer.mask_shape) >= 0.3:
        with using_masks(layer, [mask]):
            masked.append(layer.eval()(x))
    masked = torch.cat(masked)
    torch.testing.assert_close(noisy.mean(0), masked.mean(0), atol=0.04, rtol=0)
    torch.testing.assert_close(noisy.std(0), masked.std(0), atol=0, rtol=0.06)


@pytest.mark.parametrize("rate", [-0.1, 1.0])
def test_a_rate_out_of_range_is_refused(rate):
    with pytest.raises(ValueError, match="rate"):
        DropWeights(nn.Linear(2, 2), rate)
