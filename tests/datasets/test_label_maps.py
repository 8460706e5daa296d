from io import BytesIO

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

from dropweights.datasets.examples import Example
from dropweights.datasets.label_maps import read_instances, read_mask
from dropweights.errors import InputError
from tests.cells import dice
from tests.requirements import need_data

INDICES = np.random.default_rng(0).integers(0, 3, (6, 9), np.uint8)
ON = (INDICES > 0).astype(np.uint8)


def palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.fixture
def read(tmp_path):
    def run(image, classes, name="mask.png", value_map=None):
        image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
        image.save(tmp_path / name)
        return read_mask(
            Example(tmp_path, "", None, None, tmp_path / name, mask_values=value_map),
            (6, 9),
            classes,
        )

    return run


@pytest.mark.parametrize(
    "image",
    [
        ON,
        ON * 255,
        ON.astype(bool),
        INDICES.astype(np.uint16) * 256,
        np.dstack([ON * 255] * 3),
        np.dstack([ON * 0, INDICES * 100, ON * 0]),
        np.dstack([ON * 0] * 3 + [ON * 255]),
        palette(INDICES, [0, 0, 0, 128, 0, 0, 0, 128, 0]),
        palette(ON, [68, 1, 84, 253, 231, 37]),
    ],
)
def test_two_class_masks_as_people_save_them(read, image):
    np.testing.assert_array_equal(read(image, 2), ON, strict=True)


@pytest.mark.parametrize("image", [INDICES, np.dstack([INDICES] * 3), palette(INDICES, range(9))])
def test_more_classes_are_indices(read, image):
    np.testing.assert_array_equal(read(image, 3), INDICES, strict=True)


@pytest.mark.parametrize(
    ("image", "classes", "name", "cause"),
    [
        (ON.T, 2, "a.png", "6 × 9, but its image is 9 × 6"),
        (INDICES * 127, 3, "b.png", "fits no class.* with mask_values in a TOML file"),
        (np.float32(INDICES / 2), 2, "c.tif", "value 0.5"),
        (np.int32(ON) - 1, 2, "d.tif", "value -1"),
        (np.dstack([INDICES, ON, ON]), 3, "e.png", "has colours"),
        (ON * 255, 2, "f.jpg", "JPEG"),
        (
            palette(np.uint8(np.indices(ON.shape)[0] < 3), [255] * 3 + [0] * 3),
            2,
            "g.png",
            "either could be the background",
        ),
    ],
)
def test_an_unfit_mask_is_refused_by_name(read, image, classes, name, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(image, classes, name)


def discs(seed, count=7):
    """Instance labels of discs that stay clear of the border, and may touch."""
    rng, (y, x) = np.random.default_rng(seed), np.ogrid[:70, :90]
    labels = np.zeros((70, 90), np.uint8)
    for label in range(1, count + 1):
        row, column, radius = rng.integers((12, 12, 3), (58, 78, 9))
        labels[(y - row) ** 2 + (x - column) ** 2 < radius**2] = label
    return labels


DISCS = np.minimum(discs(0), 1)


def instances(path, shape=DISCS.shape):
    return read_instances(Example(path, "", None, None, path), shape, 2)


@pytest.mark.parametrize(
    ("pixels", "options"),
    [
        (DISCS * 255, {"photometric": "miniswhite"}),
        (DISCS > 0, {}),
        (DISCS * 255, {"colormap": np.tile(np.arange(255, -1, -1, "u2") * 257, (3, 1))}),
        (DISCS.astype("i8"), {"compression": "zlib"}),
        (DISCS.astype(">f8"), {"bigtiff": True}),
    ],
    ids=["inverting LUT", "bilevel", "inverting palette", "64 bits", "BigTIFF"],
)
def test_a_tiff_masks_stored_values_count(tmp_path, pixels, options):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    np.testing.assert_array_equal(instances(tmp_path / "a.tif")[0], DISCS, strict=True)


def test_a_stack_of_masks_is_not_taken_for_its_first(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([DISCS] * 2))
    with pytest.raises(InputError, match="2 frames"):
        instances(tmp_path / "a.tif")


@pytest.mark.parametrize("indices", [DISCS, 1 - DISCS])
def test_where_index_0_is_white_the_border_tells_the_background(tmp_path, indices):
    palette(indices, [255, 255, 255, 0, 0, 0]).save(tmp_path / "a.png")
    assert np.array_equal(instances(tmp_path / "a.png")[0], DISCS)


def once_jpeg(image, quality):
    image.save(file := BytesIO(), "JPEG", quality=quality)
    return Image.open(file)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "spoil",
    [
        lambda image: once_jpeg(image, 60),
        lambda image: once_jpeg(image, 98),
        lambda image: once_jpeg(image.convert("RGB"), 85),
        lambda image: image.filter(ImageFilter.GaussianBlur(0.5)),
        lambda image: Image.merge(
            "LA", [image.point(lambda _: 255), image.filter(ImageFilter.SMOOTH)]
        ),
    ],
)
def test_a_blurred_mask_is_split_at_half(tmp_path, seed, spoil):
    truth = np.minimum(discs(seed), 1)
    spoil(Image.fromarray(truth * 255)).save(tmp_path / "a.png")
    mask, labels = instances(tmp_path / "a.png")
    assert dice(mask, truth) > 0.99
    assert labels is None


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("count", "step"), [(7, 36), (255, 1), (3, 85)])
def test_instance_labels_are_not_taken_for_blur(tmp_path, seed, count, step):
    truth = discs(seed, count) * np.uint8(step)
    Image.fromarray(truth).save(tmp_path / "a.png")
    mask, labels = instances(tmp_path / "a.png")
    assert np.array_equal(mask, truth > 0)
    assert np.array_equal(labels, truth)


LEVELS = np.array([0, 128, 255], np.uint8)


@pytest.mark.parametrize(
    "image",
    [
        LEVELS[INDICES],
        np.dstack([LEVELS[INDICES]] * 3),
        palette(2 - INDICES, LEVELS[::-1].repeat(3)),
    ],
)
def test_a_map_gives_the_class_of_each_value(read, image):
    found = read(image, 3, value_map={0: 0, 128: 1, 255: 2})
    np.testing.assert_array_equal(found, INDICES, strict=True)
    assert np.array_equal(read(image, 2, value_map={0: 1, 128: 0, 255: 0}), 1 - ON)
    with pytest.raises(InputError, match="leaves out"):
        read(image, 3, value_map={0: 0, 255: 2})
    with pytest.raises(InputError, match="classes 0 to 2"):
        read(image, 3, value_map={0: 0, 128: 1, 255: 3})


def test_the_awkward_masks():
    folder = need_data("awkward")
    paths = sorted(folder.glob("mask-*"))
    assert len(paths) == 3
    for path in paths:
        with Image.open(folder / "right" / f"{path.name}.png") as right:
            mask, labels = instances(path, right.size[::-1])
            assert np.array_equal(mask * 255, right)
        assert labels is None
