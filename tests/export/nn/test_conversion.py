import pytest
import timm
import torch
from monai.networks.nets import UNet
from torch import nn

from dropweights.errors import InputError
from dropweights_export import convert
from dropweights_export.nn.layers import DropWeights

SHAPE = (1, 8, 8)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.depthwise = nn.Conv2d(4, 4, 1, groups=4)
        self.standardised = timm.layers.StdConv2d(4, 4, 1)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.spare, self.discarded = nn.Linear(4, 3), nn.Linear(4, 3)
        self.head = self.alias = timm.layers.Linear(4, 3)

    def forward(self, x):
        x = self.standardised(self.depthwise(self.stem(x))).flatten(2).mT
        x = self.encoder(self.attention(x, x, x)[0]).mean(1)
        self.discarded(x)
        return self.alias(x)


def test_the_copy_keeps_weights_and_modes_and_the_original_is_left_alone():
    network, x = Awkward(), torch.randn(2, *SHAPE)
    network.encoder.eval()
    network.stem.requires_grad_(False)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    modes = {name: module.training for name, module in network.named_modules()}
    random_state = torch.get_rng_state()

    converted = convert(network, ["head", "stem.0"], rate=0.3, shape=SHAPE)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert isinstance(converted.head, DropWeights)
    assert converted.alias is converted.head
    assert not converted.stem[0].layer.weight.requires_grad
    for one in (network, converted):
        assert {name: one.get_submodule(name).training for name in modes} == modes
        state = {name.replace(".layer.", "."): value for name, value in one.state_dict().items()}
        torch.testing.assert_close(state, before, rtol=0, atol=0)
        assert all(parameter.grad is None for parameter in one.parameters())
    assert not any(isinstance(module, DropWeights) for module in network.modules())
    torch.testing.assert_close(converted.eval()(x), network.eval()(x))


def test_the_layer_that_is_suggested_for_monais_default_u_net_is_its_output():
    network, x = UNet(2, 1, 2, (4, 8), (2,)).eval(), torch.randn(2, *SHAPE)
    with pytest.raises(InputError, match=r"try 'model\.2\.conv'$"):
        convert(network, "model.2", rate=0.3, shape=SHAPE)
    torch.testing.assert_close(
        convert(network, "model.2.conv", rate=0.3, shape=SHAPE)(x), network(x)
    )


def test_fine_tuning_is_noisy_and_moves_only_the_copy():
    network, x = Awkward().eval(), torch.randn(4, *SHAPE)
    converted = convert(network, "head", rate=0.3, shape=SHAPE)
    converted.head.train()
    assert not torch.equal(converted(x), converted(x))
    weight = network.head.weight.clone()
    converted(x).square().sum().backward()
    torch.optim.SGD(converted.parameters(), 0.1).step()
    assert torch.equal(network.head.weight, weight)
    assert not torch.equal(converted.head.layer.weight, weight)


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("haed", "no such layer; try 'head'"),
        ("stem", "is a Sequential.*try .*'head'"),
        ("stem.1", "is a BatchNorm2d"),
        ("depthwise", "one group"),
        ("standardised", "StdConv2d does more"),
        ("attention.out_proj", "reads its weight"),
        ("encoder.linear1", "reads its weight"),
        ("spare", "never calls"),
        ("discarded", "never uses"),
    ],
)
def test_what_cannot_be_converted_is_refused_by_name(name, why):
    with pytest.raises(InputError, match=f"cannot convert '{name}': .*{why}"):
        convert(Awkward(), ["head", name], rate=0.3, shape=SHAPE)


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"layers": []}, "no layer was given"),
        ({"layers": "head"}, "already been converted"),
        ({"layers": "head.layer"}, "already been converted"),
        ({"rate": 1}, "rate must be"),
        ({"granularity": "row"}, "granularity"),
        ({"shape": (3, 8, 8)}, r"fails on an input of shape \(3, 8, 8\)"),
    ],
)
def test_bad_arguments_are_refused(changes, why):
    network = convert(Awkward(), "head", rate=0.3, shape=SHAPE)
    with pytest.raises(InputError, match=why):
        convert(network, **{"layers": "stem.0", "rate": 0.3, "shape": SHAPE} | changes)
