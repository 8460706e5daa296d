"""Training, ONNX export and saliency: the part of dropweights that needs PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING

import dropweights  # noqa: F401  (It must come before ONNX Runtime, whose telemetry it turns off.)

if TYPE_CHECKING:
    from dropweights_export.network_export import export_network
    from dropweights_export.nn.conversion import convert

__all__ = ["convert", "export_network"]

_MODULES = {"convert": "nn.conversion", "export_network": "network_export"}


def __getattr__(name: str) -> object:
    """Load on first use, so that training does not wait for what export imports."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
