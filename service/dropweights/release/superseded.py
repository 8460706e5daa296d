"""Weights that this project once bundled and has replaced. Their releases still open."""

from pathlib import Path

from dropweights.errors import ReleaseError

SUPERSEDED = (
    "20187efd4e805ebf8d18991acce96289c18d5bb72aac4123f903f63261de94d2",  # brain-mri, version 1
    "c7b2bda86d0e2fdff7a9bdb950635a7719676e3cf1f376fde361d1ed160c76be",  # nuclei, version 1
)


def refuse_mixture(name: str, releases: list[Path], new_weights: str | None = None) -> None:
    """One name never covers both superseded and current weights.

    A site numbered its calibrations of the old weights 2, 3 and so on, so the newest version of
    a mixture could be either kind.
    """
    kinds = {_is_superseded(folder) for folder in releases} - {None}
    if new_weights is not None:
        kinds.add(new_weights in SUPERSEDED)
    if len(kinds) > 1:
        raise ReleaseError(
            f"{name} would mix superseded weights with newer ones; rename the model's folder that "
            f"holds the older versions, for example to {name}-old, and keep the newer ones apart"
        )


def _is_superseded(release: Path) -> bool | None:
    """Format 1 names its weights in its checksums, and format 2 in its manifest."""
    try:
        text = b"".join((release / it).read_bytes() for it in ("SHA256SUMS", "manifest.json"))
    except OSError:
        return None  # It is reported as damaged if it is opened.
    return any(weights.encode() in text for weights in SUPERSEDED)
