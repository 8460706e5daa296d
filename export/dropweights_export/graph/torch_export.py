"""From a PyTorch ensemble to `model.onnx`."""

import logging
import warnings

import numpy as np
import onnx
import torch
from torch import nn

from dropweights.backends.protocol import INPUT_NAME
from dropweights.errors import InputError
from dropweights.graph.explicit import OPSET, with_explicit_masks
from dropweights.graph.passes import misplaced_mask
from dropweights.imaging.preprocessing import Preprocessing
from dropweights_export.nn.layers import masked_layers


def explicit_graph(ensemble: nn.Module, preprocessing: Preprocessing) -> onnx.ModelProto:
    """The graph of `pixels` and one mask input per layer, to `logits` and `features`."""
    model = _trace_one_pass(ensemble, preprocessing)
    if mask := misplaced_mask(model.graph):
        layer = masked_layers(ensemble)[mask]
        path = next(name for name, it in ensemble.named_modules() if it is layer)
        raise InputError(
            f"cannot mask {path.split('.', 2)[-1]!r}: its input does not have the images "
            "along its first axis; convert another layer"
        )
    return with_explicit_masks(model)


def _trace_one_pass(ensemble: nn.Module, preprocessing: Preprocessing) -> onnx.ModelProto:
    """A graph in which each DropWeights layer is one marker node."""
    example = torch.from_numpy(np.zeros((2, *preprocessing.shape), preprocessing.dtype))
    layers = masked_layers(ensemble)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        for name, layer in layers.items():
            layer.marker = name
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            program = torch.onnx.export(
                ensemble.eval(),
                (example,),
                input_names=[INPUT_NAME],
                output_names=["one_pass"],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"PyTorch cannot export the network to ONNX with a free batch size: {cause}"
        ) from error
    finally:
        for layer in layers.values():
            layer.marker = None
    assert program is not None
    return program.model_proto
