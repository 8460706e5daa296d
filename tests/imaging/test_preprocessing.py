import numpy as np
import pytest
from PIL import Image, ImageOps

from dropweights.imaging.decoding import decode
from dropweights.imaging.preprocessing import Preprocessing, to_model_input
from tests.imaging.encodings import picture


def by_pillow(pixels, rule):
    image = Image.fromarray(pixels).convert("L" if rule.channels == 1 else "RGB")
    image = ImageOps.autocontrast(image, preserve_tone=True)
    image = image.resize((rule.size,) * 2, Image.Resampling[rule.interpolation.upper()])
    return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1).astype(int)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_the_rule_is_pillows_autocontrast_and_resize(channels, interpolation):
    rng = np.random.default_rng(0)
    rule = Preprocessing(
        rule="stretch-resize-1", size=32, channels=channels, interpolation=interpolation
    )
    for index in range(40):
        low = rng.integers(0, 250)
        shape = (*rng.integers(5, 300, 2), 3)[: 2 + index % 2]
        pixels = rng.integers(low, rng.integers(low + 4, 257), shape).astype(np.uint8)
        assert np.array_equal(to_model_input(decode(pixels), rule), by_pillow(pixels, rule))


def test_a_large_image_stays_close_to_a_single_resize():
    pixels, rule = picture(1501, 1203), Preprocessing(rule="stretch-resize-1", size=224)
    assert np.abs(to_model_input(decode(pixels), rule) - by_pillow(pixels, rule)).mean() < 0.5
