import zlib

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from dropweights.imaging.body import body_box
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from tests.imaging.encodings import dicom, picture, saved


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
        assert np.array_equal(prepare(pixels, rule).pixels, by_pillow(pixels, rule))


def test_a_large_image_stays_close_to_a_single_resize():
    pixels, rule = picture(1501, 1203), Preprocessing(rule="stretch-resize-1", size=224)
    assert np.abs(prepare(pixels, rule).pixels - by_pillow(pixels, rule)).mean() < 0.5


RESIZE = Preprocessing(size=32)
BODY = Preprocessing(size=32, crop="body")
TILE = Preprocessing(rule="robust-tile-2", size=32)


def head(seed=0, shape=(120, 100)):
    """A lopsided ellipse of textured tissue on a noisy background, from 0 to about 1,000."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : shape[0] * 1j, -1 : 1 : shape[1] * 1j]
    inside = (y / 0.7) ** 2 + ((x - 0.1) / 0.55) ** 2 < 1
    tissue = 600 + 200 * np.sin(7 * x + seed) * np.cos(5 * y + 1) + 150 * y
    return np.abs(inside * tissue + rng.normal(0, 12, shape)).astype(np.uint16)


def difference(first, second, rule):
    return np.abs(prepare(first, rule).pixels.astype(int) - prepare(second, rule).pixels)


@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_the_robust_stretch_is_numpys_percentile_clip(dtype):
    pixels = np.random.default_rng(0).normal(128, 25, (200, 200)).clip(0, 255).astype(dtype)
    low, high = np.percentile(pixels, (0.1, 99.9))
    expected = ((pixels - low) / (high - low)).clip(0, 1) * 255
    assert np.abs(prepare(pixels, TILE).pixels[0] - expected).max() <= 1


@pytest.mark.parametrize(
    ("rule", "checksum"), [(RESIZE, 0x2D0F6584), (BODY, 0x71EC2E36), (TILE, 0x2E88C826)]
)
def test_the_pixels_that_models_were_trained_on_do_not_change(rule, checksum):
    grey = (head() // 5).astype(np.uint8)
    sources = grey, np.dstack([grey, grey[::-1], grey // 2])
    rules = rule, rule.model_copy(update={"channels": 3})
    found = b"".join(prepare(each, it).pixels.tobytes() for each in sources for it in rules)
    assert zlib.crc32(found) == checksum


@pytest.mark.parametrize("rule", [RESIZE, BODY, TILE], ids=["resize", "body", "tile"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda pixels: saved(pixels, "PNG"),
        lambda pixels: np.where(pixels == 65535, 1e12, pixels),
        lambda pixels: np.where(pixels == 65535, -30000, pixels).astype("i2"),
        lambda pixels: dicom(pixels, "MONOCHROME1"),
        lambda pixels: dicom(pixels, WindowCenter=600, WindowWidth=1200),
    ],
    ids=["PNG", "float", "dead pixel", "windowless", "window"],
)
def test_a_hot_pixel_changes_nothing_but_itself(rule, encode):
    for seed in range(5):
        clean = head(seed)
        hot = clean.copy()
        hot[tuple(np.random.default_rng(seed).integers(0, 100, 2))] = 65535
        assert np.count_nonzero(difference(encode(hot), encode(clean), rule) > 1) <= rule.tiled


def test_a_saturated_marker_does_not_move_the_stretch():
    clean = head(shape=(300, 300))
    marked = clean.copy()
    marked[:5, :5] = 65535
    assert np.median(difference(marked, clean, RESIZE)[0, 12:20, 12:20]) <= 2


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("dark", [False, True])
def test_one_small_nucleus_on_an_empty_field_stays_on_an_empty_field(dtype, dark):
    y, x = np.ogrid[:400, :400]
    nucleus = 200 * np.exp(-((y - 90) ** 2 + (x - 70) ** 2) / 10)
    pixels = 20 + nucleus + np.random.default_rng(0).normal(0, 1, nucleus.shape)
    found = prepare((255 - pixels if dark else pixels).astype(dtype), TILE).pixels[0]
    found = 255 - found if dark else found
    assert found[200:].max() < 30
    assert found[90, 70] == 255 > found[90, 73] > 100


def test_the_crop_ignores_margins_text_frames_and_noise():
    clean = (head(shape=(240, 200)) // 5).astype(np.uint8)
    noise = np.abs(np.random.default_rng(1).normal(0, 3, (330, 400))).astype(np.uint8)
    page = Image.fromarray(noise)
    page.paste(Image.fromarray(clean), (150, 60))
    ImageDraw.Draw(page).text((20, 16), "DOE JOHN 1954\nT1 AX", fill=255)
    ImageDraw.Draw(page).rectangle((0, 0, 399, 329), outline=255, width=9)
    # The box is found on a thumbnail, whose cells are 6.25 pixels wide here.
    shifted = np.add(body_box(Image.fromarray(clean)), [150, 60] * 2)
    assert body_box(page) == pytest.approx(shifted, abs=6.25)
    cropped, whole = (difference(np.asarray(page), clean, rule).mean() for rule in (BODY, RESIZE))
    assert cropped < whole / 3
    body = prepare(clean, BODY).pixels[0] > 60
    assert body.any(axis=1).sum() >= 29
    assert body.any(axis=0).sum() == pytest.approx(30 * 110 / 168, abs=2)


@pytest.mark.parametrize("shape", [(1, 2), (2, 300), (300, 3), (9, 9), (17, 17)])
@pytest.mark.parametrize("rule", [RESIZE, BODY, TILE], ids=["resize", "body", "tile"])
def test_any_shape_gives_model_input(rule, shape):
    pixels = np.random.default_rng(0).integers(0, 4000, shape, np.uint16)
    assert prepare(pixels, rule).pixels.shape == ((1, *shape) if rule.tiled else rule.shape)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rule": "stretch-resize-1", "crop": "body"}, "does not take the option crop"),
        ({"width": 64}, "does not take the option width"),
        ({"channels": 2}, "other than 1 or 3"),
        ({"source_channels": [0, 1]}, "must name 1"),
        ({"rule": "network-tile-1"}, "needs the option intensity"),
        ({"rule": "network-tile-1", "intensity": {"scale": "range"}}, "needs low and high"),
        (
            {"rule": "network-tile-1", "intensity": {"scale": "none", "mean": [1, 2]}},
            "each channel",
        ),
    ],
)
def test_options_that_do_not_fit_the_rule_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Preprocessing(size=32, **options)


@pytest.mark.parametrize("crop", [None, "body"])
@pytest.mark.parametrize(("dtype", "channels"), [(np.uint8, 1), (np.uint8, 3), (np.uint16, 1)])
def test_a_large_image_gives_the_input_of_its_small_twin(crop, dtype, channels):
    y, x = np.ogrid[-1:1:300j, -1:1:250j]
    small = (200 * (x**2 + y**2 < 0.6) * (1 + np.sin(5 * x + 3 * y) / 4)).astype(dtype)
    small = np.dstack([small, small // 2, small // 3]) if channels == 3 else small
    rule = Preprocessing(size=64, channels=channels, crop=crop)
    large = prepare(small.repeat(4, axis=0).repeat(4, axis=1), rule).pixels
    assert np.abs(large.astype(int) - prepare(small, rule).pixels).mean() < 3
