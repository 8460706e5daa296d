"""How much input is accepted. It imports nothing heavy, so that commands can show its defaults."""

from dataclasses import dataclass

MAX_REQUEST_ID = 256


@dataclass(frozen=True)
class Limits:
    """The largest file, in bytes, and frame, in pixels, that are decoded; the largest answer.

    A series is limited in the bytes of all its files, in voxels and in slices.
    """

    max_bytes: int = 64 * 2**20
    max_pixels: int = 64_000_000
    max_answer_bytes: int = 256 * 2**20
    max_series_bytes: int = 2**30
    max_voxels: int = 512 * 512 * 1024
    max_slices: int = 4096


DEFAULT_LIMITS = Limits()
