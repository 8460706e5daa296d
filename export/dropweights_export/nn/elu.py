"""ELU through `exp`. PyTorch's own uses `expm1`, which on a CPU is half of a U-Net's time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Elu(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        result = torch.maximum(x, x.clamp(max=0).exp_().sub_(1))
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Any:
        return torch.ops.aten.elu_backward(gradient, 1, 1, 1, True, *context.saved_tensors)


class Elu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.is_cuda or torch.onnx.is_in_onnx_export():
            return functional.elu(x)
        result: Tensor = _Elu.apply(x)
        return result
