"""The device that trains, and its precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from dropweights.errors import InputError


@contextmanager
def training_device(name: str) -> Iterator[torch.device]:
    """The device `cpu`, `cuda` or `cuda:N`; `auto` is the first GPU if there is one."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available = ["cpu", *(["cuda"] if gpus else []), *gpus]
    name = name.strip().lower()
    if name not in ("auto", *available):
        raise InputError(
            f"PyTorch finds no device {name!r}; give --device one of: {', '.join(available)}"
        )
    device = torch.device(name.replace("auto", "cuda" if gpus else "cpu"))
    try:
        yield device
    except torch.OutOfMemoryError:
        raise InputError(
            f"the device {device} ran out of memory; free some and run the same command again, "
            "choose another --device, or start a new run with a lower training.batch_size"
        ) from None


def mixed_precision(device: torch.device) -> torch.autocast:
    """bf16, where the processor has it."""
    return torch.autocast(device.type, torch.bfloat16, enabled=_has_bf16(device))


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
