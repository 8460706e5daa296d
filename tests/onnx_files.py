"""Small networks of the usual kinds, and the ONNX files that their owners would have of them."""

import subprocess
import sys
import warnings

import torch
from monai.networks.nets import UNet
from timm.models import VisionTransformer
from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet


def resnet(classes=3):
    network = ResNet(BasicBlock, [1] * 4, classes)
    network.layer3 = network.layer4 = nn.Identity()
    network.fc = nn.Linear(128, classes)
    return network


def vit(classes=3):
    return VisionTransformer(32, 8, num_classes=classes, embed_dim=16, depth=2, num_heads=2)


def unet(classes=3):
    """MONAI's default, which ends in a transposed convolution."""
    return UNet(2, 3, classes, (4, 8, 8), (2, 2))


def made(build, seed=0):
    """In evaluation mode, with no two biases or norms alike."""
    torch.manual_seed(seed)
    network = build()
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    return network.eval()


class Then(nn.Module):
    """A network between two functions."""

    def __init__(self, network, after=lambda y: y, before=lambda x: x):
        super().__init__()
        self.network, self.after, self.before = network, after, before
        self.train(network.training)

    def forward(self, x):
        return self.after(self.network(self.before(x)))


def save(network, path, shape=(3, 32, 32), batch=None, dynamo=False, **options):
    """With a free batch size, unless `batch` is given. PyTorch's older exporter is the quicker."""
    if batch is None and dynamo:
        options["dynamic_shapes"] = ({0: "n"},)
    elif batch is None:
        options.setdefault("dynamic_axes", {"image": {0: "n"}})
    example = (torch.zeros(batch or 2, *shape),)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, example, path, input_names=["image"], dynamo=dynamo, verbose=False, **options
        )
    return path


_WITHOUT_PYTORCH = """
import sys

class Uninstalled:
    def find_spec(self, name, *_):
        if name in ("torch", "timm", "onnxscript", "safetensors", "dropweights_export"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Uninstalled())
from dropweights.cli import main
main()
"""


def import_without_pytorch(*arguments):
    """Run `import-onnx` in a process that cannot import anything of the `train` extra."""
    command = [sys.executable, "-c", _WITHOUT_PYTORCH, "import-onnx", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done
