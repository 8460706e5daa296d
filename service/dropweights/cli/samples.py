"""The demo's images, all made from those that Matplotlib ships."""

import gzip
from importlib.resources import files
from io import BytesIO

import numpy as np
from PIL import Image, ImageFilter


def sample_images() -> dict[str, bytes]:
    """Files by description: a real head MRI, a degraded copy, and a wrong kind of image."""
    folder = files("matplotlib") / "mpl-data" / "sample_data"
    raw = gzip.decompress((folder / "s1045.ima.gz").read_bytes())
    scan = Image.fromarray(np.frombuffer(raw, ">u2").reshape(256, 256).astype(np.uint8))
    blurred = np.asarray(scan.filter(ImageFilter.GaussianBlur(3)))
    noisy = blurred + np.random.default_rng(0).normal(0, 25, blurred.shape)
    return {
        "head MRI": _png(scan),
        "the same, degraded": _png(Image.fromarray(noisy.clip(0, 255).astype(np.uint8))),
        "a photograph": (folder / "grace_hopper.jpg").read_bytes(),
    }


def _png(image: Image.Image) -> bytes:
    buffer = BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
