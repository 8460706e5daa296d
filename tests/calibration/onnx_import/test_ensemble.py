"""Files as exporters write them. The imported graph must match PyTorch under the same masks."""

from collections import Counter

import numpy as np
import onnx
import pytest
import torch
import torchvision
from monai.networks.nets import UNet
from timm.models import ConvNeXt, SwinTransformer
from torch import nn

from dropweights.backends.embedded import open_session
from dropweights.calibration.onnx_import import release
from dropweights.calibration.onnx_import.ensemble import Ensemble
from dropweights.calibration.outside_network import input_scaling
from dropweights.errors import InputError
from dropweights.release.binding import bind
from dropweights.release.masks import draw_masks
from dropweights_export import convert
from dropweights_export.graph.verification import reference_logits
from dropweights_export.network_export import OwnEnsemble
from dropweights_export.nn.layers import masked_layers
from tests.onnx_files import Then, made, resnet, save, unet, vit

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.4]
SCALING = input_scaling(32, MEAN, STD, None, tiled=False)
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3, 32, 32), dtype=np.uint8)


def imported(*paths, layers=(), rate=0.2, granularity="weight", output=None, task=None):
    """The graphs, once they have passed the importer's own checks."""
    members = release.open_members(paths, [32], 3, output)
    task = task or release.likely_task(members[0], 3)
    ensemble = Ensemble(members, SCALING, task, layers, [rate] * len(paths), granularity)
    masks = draw_masks(ensemble.masked_layers, 4, seed=0)
    graphs = bind(ensemble.explicit_graph().SerializeToString(), masks)
    ensemble.verify(graphs, PIXELS)
    return graphs


def assert_matches(graphs, networks, layers, rate=0.2, granularity="weight"):
    options = {"rate": rate, "shape": (3, 32, 32), "granularity": granularity}
    ensemble = OwnEnsemble([convert(it, layers, **options) for it in networks], SCALING)
    masks = dict(zip(masked_layers(ensemble), graphs.masks.values(), strict=True))
    expected = reference_logits(ensemble, PIXELS, masks)
    logits, features, _ = open_session(graphs.bound).run(None, {"pixels": PIXELS})
    np.testing.assert_allclose(logits, expected, atol=1e-4)
    assert (np.ptp(logits, axis=2).max() > 1e-3) == (rate > 0)
    assert features.shape[1] > 10
    assert (np.ptp(features, axis=0) > 1e-6).mean() > 0.7


def torchvision_vit():
    """Its attention has the batch second, and then folds it into other axes."""
    return torchvision.models.VisionTransformer(32, 8, 2, 2, 16, 32, num_classes=3)


def swin():
    return SwinTransformer(32, 4, 3, 3, embed_dim=12, depths=[2], num_heads=[2], window_size=4)


def convnext():
    return ConvNeXt(num_classes=3, depths=(1, 1, 1, 1), dims=(8, 8, 8, 8), ls_init_value=1)


def upsampling():
    resize = nn.Upsample(size=(32, 32), mode="bilinear")
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), resize, nn.Conv2d(8, 3, 1), nn.Dropout())


ALL_FREE = {"image": {0: "n", 2: "height", 3: "width"}}
EXPORTS = {
    "ResNet": (resnet, "fc", {}),
    "ResNet, opset 7": (resnet, "fc", {"batch": 1, "opset_version": 7}),
    "ResNet, any size": (resnet, "fc", {"dynamic_axes": ALL_FREE, "do_constant_folding": False}),
    "ResNet, external weights": (resnet, "fc", {"batch": 1, "dynamo": True, "external_data": True}),
    "ViT": (vit, "head", {"opset_version": 14}),
    "ViT, batch of 1": (vit, "head", {"batch": 1, "keep_initializers_as_inputs": True}),
    "ViT, batch of 4": (vit, "head", {"batch": 4, "dynamo": True}),
    "torchvision ViT, batch of 1": (torchvision_vit, "heads.head", {"batch": 1, "dynamo": True}),
    "Swin, batch of 1": (swin, "head.fc", {"batch": 1}),
    "ConvNeXt, batch of 1": (convnext, "head.fc", {"batch": 1, "dynamo": True}),
    "U-Net": (unet, "model.2.conv", {"dynamic_axes": ALL_FREE, "opset_version": 11}),
    "U-Net, batch of 1": (unet, "model.2.conv", {"batch": 1, "dynamo": True}),
    "upsampling, batch of 2": (upsampling, "3", {"batch": 2, "opset_version": 11}),
}


@pytest.mark.parametrize("case", EXPORTS)
def test_the_last_layer_is_masked_as_pytorch_would_mask_it(case, tmp_path):
    build, last, options = EXPORTS[case]
    network = made(build)
    graphs = imported(save(network, tmp_path / "net.onnx", **options))
    assert_matches(graphs, [network], last)


@pytest.mark.parametrize("granularity", ["weight", "input"])
@pytest.mark.parametrize(
    ("build", "nodes", "layers"),
    [
        (resnet, ["/layer2/layer2.0/conv2/Conv", "fc.weight"], ["layer2.0.conv2", "fc"]),
        (vit, ["/blocks/blocks.1/mlp/fc1/MatMul"], ["blocks.1.mlp.fc1"]),
        (
            unet,
            ["model.1.submodule.2.conv.weight", "model.2.conv.weight"],
            ["model.1.submodule.2.conv", "model.2.conv"],
        ),
    ],
)
def test_earlier_layers_are_named_by_node_or_weight(build, nodes, layers, granularity, tmp_path):
    network = made(build)
    path = save(network, tmp_path / "net.onnx", batch=1)
    graphs = imported(path, layers=nodes, granularity=granularity)
    assert_matches(graphs, [network], layers, granularity=granularity)


@pytest.mark.parametrize("rate", [0, 0.2])
def test_several_files_make_an_ensemble_whose_trunks_run_once_per_image(rate, tmp_path):
    networks = [made(resnet, seed) for seed in range(2)]
    paths = [save(it, tmp_path / f"{n}.onnx", batch=n or None) for n, it in enumerate(networks)]
    graphs = imported(*paths, rate=rate)
    assert_matches(graphs, networks, "fc", rate)
    source, graph = onnx.load(paths[0]).graph, onnx.load_from_string(graphs.explicit).graph
    before, after = (Counter(node.op_type for node in it.node) for it in (source, graph))
    assert (after["Conv"], after["Scan"]) == (2 * (before["Conv"] + 1), 0)


def keras_softmax(y):
    exponentials = (y - y.amax(-1, keepdim=True)).exp()
    return exponentials / exponentials.sum(-1, keepdim=True)


@pytest.mark.parametrize(
    ("build", "after", "options"),
    [
        (resnet, lambda y: y.softmax(1), {"opset_version": 9}),
        (resnet, lambda y: y.log_softmax(1)[:, :, None, None], {}),
        (resnet, torch.sigmoid, {"batch": 1}),
        (unet, lambda y: y.softmax(1), {"opset_version": 11}),
        (unet, lambda y: y.softmax(1).permute(0, 2, 3, 1), {"batch": 1}),
    ],
)
def test_channels_last_and_a_trailing_activation_are_undone(build, after, options, tmp_path):
    network = made(build)
    wrapped = Then(network, after, before=lambda x: x.permute(0, 3, 1, 2))
    graphs = imported(save(wrapped, tmp_path / "net.onnx", (32, 32, 3), **options))
    assert_matches(graphs, [network], "fc" if build is resnet else "model.2.conv")


def test_a_softmax_that_is_spelled_out_is_undone(tmp_path):
    network = made(unet)
    wrapped = Then(network, lambda y: keras_softmax(y.permute(0, 2, 3, 1)))
    graphs = imported(save(wrapped, tmp_path / "net.onnx"), rate=0)
    logits = open_session(graphs.bound).run(["logits"], {"pixels": PIXELS})[0][:, 0, 0]
    expected = network(torch.tensor(SCALING.applied(PIXELS))).softmax(1)
    torch.testing.assert_close(torch.tensor(logits).softmax(1), expected)


@pytest.mark.parametrize(
    ("build", "last", "after"),
    [
        (lambda: resnet(1), "fc", lambda y: y.sigmoid().squeeze(-1)),
        (lambda: UNet(2, 3, 1, (4, 8), (2,)), "model.2.conv", lambda y: y[:, 0]),
    ],
)
def test_a_lone_logit_becomes_two_classes(build, last, after, tmp_path):
    network = made(build)
    assert_matches(imported(save(Then(network, after), tmp_path / "net.onnx")), [network], last)


def test_a_batch_size_that_is_free_only_in_name_is_freed(tmp_path):
    network = made(resnet)
    model = onnx.load(save(Then(network, lambda y: y.view(1, -1)), tmp_path / "net.onnx", batch=1))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, tmp_path / "net.onnx")
    assert_matches(imported(tmp_path / "net.onnx"), [network], "fc")


@pytest.mark.parametrize(("ir", "opset"), [(3, 8), (8, 13), (10, 22), (11, 23)])
@pytest.mark.parametrize(
    "dense", ["y = MatMul(x, w) z = Add(y, b)", "z = Gemm<alpha=0.5, beta=2.0>(x, w, b)"]
)
def test_a_graph_with_unnamed_nodes_and_inputs_first_weights(ir, opset, dense, tmp_path):
    model = onnx.parser.parse_model(f"""
        <ir_version: {ir}, opset_import: ["": {opset}]>
        net (float[?, 32, 32, 3] pixels, float[8, 3, 3, 3] k, float[8, 3] w, float[3] b)
            => (float[?, 3] logits) {{
            first = Transpose<perm=[0, 3, 1, 2]>(pixels)
            maps = Conv<auto_pad="SAME_UPPER", strides=[2, 2]>(first, k)
            active = Relu(maps)
            pooled = GlobalAveragePool(active)
            x = Flatten(pooled)
            {dense}
            logits = Softmax(z)
        }}""")
    rng, shapes = np.random.default_rng(0), {"k": (8, 3, 3, 3), "w": (8, 3), "b": (3,)}
    arrays = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays.values(), arrays))
    onnx.save(model, tmp_path / "net.onnx")
    graphs = imported(tmp_path / "net.onnx")

    x = nn.functional.pad(torch.tensor(SCALING.applied(PIXELS)), (0, 1, 0, 1))
    x = nn.functional.conv2d(x, torch.tensor(arrays["k"]), stride=2).relu().mean((2, 3)).numpy()
    (masks,), (alpha, beta) = graphs.masks.values(), (0.5, 2) if "Gemm" in dense else (1, 1)
    expected = alpha * np.einsum("bi,io,toi->bto", x, arrays["w"], masks) / 0.8 + beta * arrays["b"]
    logits = open_session(graphs.bound).run(["logits"], {"pixels": PIXELS})[0]
    np.testing.assert_allclose(logits[:, 0], expected, atol=1e-4)


def test_one_of_several_outputs_can_be_chosen(tmp_path):
    network = made(resnet)
    both = Then(network, lambda y: (y.argmax(1), y))
    path = save(both, tmp_path / "net.onnx", output_names=["label", "scores"])
    with pytest.raises(InputError, match=r"outputs \['label', 'scores'\].*--output"):
        imported(path)
    with pytest.raises(InputError, match="its output is int64"):
        imported(path, output="label")
    assert_matches(imported(path, output="scores"), [network], "fc")


def small(*tail):
    return nn.Sequential(nn.Conv2d(3, 4, 8, 8), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3), *tail)


@torch.jit.script_if_tracing
def flipped_if_negative(y: torch.Tensor):
    return y if bool(y.sum() > 0) else -y


@pytest.mark.parametrize(
    ("network", "options", "why"),
    [
        (lambda: Then(small(), lambda y: y + torch.rand_like(y)), {}, "its output is random"),
        (lambda: Then(small(), lambda y: y - y.mean(0)), {}, "depend on the others in the batch"),
        (lambda: Then(small(), lambda y: y - y.mean(0)), {"batch": 1}, "freed.*ReduceMean node"),
        (lambda: Then(small(), lambda y: y[0]), {"batch": 1}, "has no batch axis"),
        (lambda: Then(small(), lambda y: y.softmax(1) ** 2), {}, "returns probabilities"),
        (lambda: Then(small(), flipped_if_negative), {}, "If node.*control flow"),
        (lambda: small()[:2], {}, r"returns \(4, 4, 4\) per image"),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(3072, 3)), {}, "no layer to mask"),
        (resnet, {"shape": (3, 40, 32)}, "are 3 × 40 × 32, not 3 × 32 × 32"),
        (
            lambda: nn.Conv3d(1, 2, 1),
            {"shape": (1, 4, 4, 4)},
            "its channels and sides are 1 × 4 × 4 × 4",
        ),
    ],
)
def test_a_network_that_cannot_be_imported_is_refused_by_name(network, options, why, tmp_path):
    path = save(made(network), tmp_path / "net.onnx", **options)
    with pytest.raises(InputError, match=f"cannot import .*net.onnx: .*{why}"):
        imported(path)


def test_a_file_that_cannot_be_imported_is_refused_by_name(tmp_path, monkeypatch):
    path = save(made(small), tmp_path / "net.onnx")
    content = path.read_bytes()

    def refuses(why, change=None, **options):
        if change:
            change(model := onnx.load_from_string(content))
            onnx.save(model, path)
        with pytest.raises(InputError, match=why):
            imported(path, **options)

    def input_type(model):
        return model.graph.input[0].type.tensor_type

    refuses("'/0/Conv' is no layer that can be masked; the last are '/3/Gemm'", layers=["/0/Conv"])
    refuses("its input is float16", lambda it: setattr(input_type(it), "elem_type", 10))
    refuses(r"inputs \['image', 'age'\]", lambda it: it.graph.input.add(name="age"))
    refuses("acme.Relu is not standard", lambda it: setattr(it.graph.node[1], "domain", "acme"))
    refuses("quantized", lambda it: setattr(it.graph.node[1], "op_type", "QuantizeLinear"))
    refuses("cannot load it.*Frob", lambda it: setattr(it.graph.node[1], "op_type", "Frob"))
    refuses("more than 1 GiB", lambda it: it.graph.initializer[0].dims.append(2**30))
    onnx.save(onnx.load_from_string(content), path, save_as_external_data=True, location="w.bin")
    (tmp_path / "w.bin").unlink()
    refuses(r"weights are in another file.*w\.bin")
    torch.save(small().state_dict(), path)
    for damaged in (path.read_bytes(), b"", content[:2000]):
        path.write_bytes(damaged)
        refuses("not an ONNX file, or it is incomplete")


def test_as_many_classes_as_pixels_along_a_side_are_not_taken_for_channels_last(tmp_path):
    network = made(lambda: nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU(), nn.Conv2d(8, 32, 1)))
    assert_matches(imported(save(network, tmp_path / "net.onnx")), [network], "2")
