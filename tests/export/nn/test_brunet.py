import pytest
import torch
from torch.nn import functional

from dropweights_export.nn.elu import Elu
from dropweights_export.nn.layers import masked_layers
from dropweights_export.nn.networks import build_ensemble
from dropweights_export.recipes.schema import Augmentation, load_recipe
from dropweights_export.training.augmentation import augment
from dropweights_export.training.objectives import dice_loss


def test_paper_brunet_has_the_papers_size_and_masks_throughout():
    recipe = load_recipe("paper-brunet")
    ensemble = build_ensemble(recipe, classes=2).eval()
    assert recipe.input.size == 128
    assert sum(p.numel() for p in ensemble.parameters()) == pytest.approx(4.5e6, rel=0.05)
    assert len(masked_layers(ensemble)) == 19
    assert ensemble(torch.zeros(1, 3, 32, 48)).shape == (1, 1, 2, 32, 48)


def test_members_can_share_all_that_no_mask_reaches():
    recipe = load_recipe("nuclei").changed("network", shared_trunk=True, masked_stages=2)
    ensemble = build_ensemble(recipe, classes=5).eval()
    assert not masked_layers(ensemble.shared)
    assert ensemble(torch.zeros(1, 3, 32, 32)).shape == (1, len(recipe.network.rates), 5, 32, 32)


def test_elu_and_its_gradient_are_pytorchs():
    x = torch.linspace(-8, 8, 100, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(Elu()(x), functional.elu(x))
    assert torch.autograd.gradcheck(Elu(), x)


def test_dice_loss_counts_the_foreground_only():
    truth = torch.zeros(1, 2, 40, 40)
    truth[:, 1, :20], truth[:, 0, 20:] = 1, 1
    assert dice_loss(truth.flatten(2), truth.flatten(2)) == 0
    assert dice_loss(truth.roll(10, dims=2).flatten(2), truth.flatten(2)) == pytest.approx(
        0.5, abs=1e-3
    )


def test_a_mask_moves_with_its_image():
    torch.manual_seed(0)
    truth = (torch.rand(8, 1, 16, 16) > 0.5).float()
    settings = Augmentation(flip=True, quarter_turns=True, rotation=20, zoom=0.2, shift=0.1)
    images, moved = augment(truth * 255, truth, settings)
    torch.testing.assert_close(images / 255, moved)
    assert not torch.allclose(moved, truth)


def test_a_volume_turns_rigidly_with_its_mask_and_keeps_its_scale():
    torch.manual_seed(0)
    places = torch.stack(torch.meshgrid(*map(torch.arange, (16, 40, 24)), indexing="ij"), dim=-1)
    distances = (places - torch.tensor([7.5, 19.5, 11.5])).norm(dim=-1).expand(6, 1, -1, -1, -1)
    ball = (distances < 5).float()
    turned = augment(3 * ball - 1, ball, Augmentation(rotation=90, flip=True), scaled=True)
    torch.testing.assert_close(turned[0], 3 * turned[1] - 1)
    assert turned[1][distances < 3.5].min() > 0.99
    assert turned[1][(distances > 6.5) & (distances < 8)].max() < 0.01

    everything = Augmentation(**dict.fromkeys(("warp", "blur", "noise", "bias_field"), 0.1))
    assert augment(ball, ball, everything, scaled=True)[0].shape == ball.shape
