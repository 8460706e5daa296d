"""The papers' loop and our bound graph, and the checks that every contender must pass."""

from copy import deepcopy

import torch
from torch import Tensor

from benchmarks.subjects import Contender, Subject
from dropweights.release.canary import disagreement
from dropweights.release.manifest import Precision
from dropweights_export.nn.layers import masked_layers, using_masks
from dropweights_export.nn.networks import normalise


def papers_loop(subject: Subject, device: str, dtype: torch.dtype) -> Contender:
    """Every member's whole network, once per pass, under masks that are drawn as it goes."""
    ensemble = deepcopy(subject.ensemble).to(device, dtype)
    layers = masked_layers(ensemble).values()

    def one_pass(x: Tensor) -> Tensor:
        masks = [torch.rand(it.mask_shape, device=device) >= it.rate for it in layers]
        with using_masks(ensemble, masks):
            x = ensemble.shared(x)
            return torch.stack([member(x) for member in ensemble.members], dim=1)

    @torch.inference_mode()
    def run(pixels: Tensor) -> Tensor:
        x = normalise(pixels.to(device)).to(dtype)
        return torch.stack([one_pass(x) for _ in range(subject.passes)], dim=2).float().cpu()

    return run


def ours(subject: Subject, device: str, precision: Precision) -> Contender:
    """The graph that export writes, in the backend that serves it, with all of its outputs."""
    from dropweights.backends.embedded import EmbeddedBackend
    from dropweights.quantization.precision import to_fp16
    from dropweights.release.binding import bind
    from dropweights_export.graph.torch_export import explicit_graph

    explicit = explicit_graph(subject.ensemble, subject.preprocessing).SerializeToString()
    masks = {name: mask.numpy() for name, mask in subject.masks.items()}
    if precision == "fp16":
        explicit = to_fp16(explicit)
    backend = EmbeddedBackend(bind(explicit, masks).bound, device=device)
    return lambda pixels: torch.from_numpy(backend.run(pixels.numpy()).logits)


def check_passes(name: str, logits: Tensor, subject: Subject) -> None:
    """A contender must give every pass of every member, each different from the one before."""
    assert logits.shape[1:3] == (len(subject.ensemble.members), subject.passes), name
    assert logits.diff(dim=2).abs().amax(dim=3).min() > 0, f"{name} repeats a pass"


def check_agreement(found: Tensor, expected: Tensor, precision: Precision = "fp32") -> None:
    from dropweights.quantization.verification import TOLERANCES

    apart = disagreement(found.numpy(), expected.numpy())
    assert apart <= TOLERANCES[precision], f"expert PyTorch and ours are {apart:.2g} apart"
