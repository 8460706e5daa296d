"""Orientation, pixel spacing and shutters."""

import numpy as np
import pytest
from pydicom import uid

from dropweights.errors import ImageTooLargeError
from dropweights.imaging.decoding import decode
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import prepare
from dropweights.limits import Limits
from tests.imaging.encodings import dicom, item, picture
from tests.imaging.test_rules import BODY, RESIZE, TILE, head

HEAD, GREY = head(), picture()
# Along the rows and down the columns of an upright image, towards the left, back and head.
PLANES = {
    "axial": ((1, 0, 0), (0, 1, 0)),
    "coronal": ((1, 0, 0), (0, 0, -1)),
    "sagittal": ((0, 1, 0), (0, 0, -1)),
    "oblique": ((0.8, 0.6, 0), (0, 0, -1)),
}


def orientations(pixels, across, down):
    """The eight ways to store an image, each with its directions."""
    across, down = np.array(across), np.array(down)
    for _ in range(4):
        yield pixels, across, down
        yield pixels[:, ::-1], -across, down
        pixels, across, down = np.rot90(pixels), down, -across


@pytest.mark.parametrize("plane", PLANES)
@pytest.mark.parametrize("rule", [RESIZE, BODY, TILE], ids=["resize", "body", "tile"])
def test_eight_orientations_with_a_hot_pixel_give_the_same_input(plane, rule):
    clean = HEAD.copy()
    clean[4:7, 4:7] = 9
    hot = clean.copy()
    hot[5, 5] = 65535
    expected = prepare(dicom(clean), rule).pixels
    for stored, across, down in orientations(hot, *PLANES[plane]):
        data = dicom(stored, ImageOrientationPatient=[*map(float, across), *map(float, down)])
        assert np.array_equal(prepare(data, rule).pixels, expected)


def test_a_tilt_of_exactly_45_degrees_has_one_upright():
    found = {
        prepare(dicom(stored, ImageOrientationPatient=[*across, *down]), RESIZE).pixels.tobytes()
        for stored, across, down in orientations(GREY, (0.7071, 0.7071, 0), (-0.7071, 0.7071, 0))
    }
    assert len(found) == 1


def test_films_are_turned_by_patient_orientation_but_mammograms_are_not():
    letters = {(1, 0, 0): "L", (-1, 0, 0): "R", (0, 0, 1): "H", (0, 0, -1): "FP"}
    for stored, *axes in orientations(GREY, *PLANES["coronal"]):
        names = [letters[tuple(axis)] for axis in axes]
        film = decode(dicom(stored, Modality="DX", PatientOrientation=names))
        assert np.array_equal(film.upright_image(), GREY)
        assert np.array_equal(film.image, stored)
    mammogram = dicom(GREY, Modality="MG", PatientOrientation=["A", "R"])
    assert np.array_equal(decode(mammogram).upright_image(), GREY)


def test_an_enhanced_frame_has_its_own_geometry():
    turned = item(ImageOrientationPatient=[-1, 0, 0, 0, -1, 0])
    data = dicom(
        np.stack([GREY, GREY[::-1, ::-1]]),
        SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[2, 2])])],
        PerFrameFunctionalGroupsSequence=[item(), item(PlaneOrientationSequence=[turned])],
    )
    for frame in (0, 1):
        assert np.array_equal(decode(data, frame=frame).upright_image(), GREY)
        assert decode(data, frame=frame).geometry.spacing == (2, 2)


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageOrientationPatient": [0] * 6},
        {"ImageOrientationPatient": [-1, 0, 0, -1, 0, 0]},
        {"ImageOrientationPatient": [-1, 0]},
        {"PatientOrientation": ["R", "R"]},
        {"PatientOrientation": ["X", "F"]},
        {"PixelSpacing": [0, 1]},
        {"PixelAspectRatio": [1000, 1]},
        {"ShutterShape": "CIRCULAR"},
        {
            "ShutterShape": "CIRCULAR",
            "CenterOfCircularShutter": [0, 0],
            "RadiusOfCircularShutter": 0,
        },
    ],
)
def test_nonsense_geometry_is_ignored(tags):
    assert np.array_equal(decode(dicom(GREY, **tags)).upright_image(), GREY)


@pytest.mark.parametrize("keyword", ["PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"])
def test_pixels_are_made_square(keyword):
    for rule in (BODY, TILE):
        whole = prepare(HEAD, rule).pixels.astype(int)
        for stored, ratio in ((HEAD[::2], [2, 1]), (HEAD[:, ::2], [1, 2])):
            assert (
                np.abs(prepare(dicom(stored, **{keyword: ratio}), rule).pixels - whole).mean() < 6
            )
    with pytest.raises(ImageTooLargeError):
        decode(dicom(GREY, **{keyword: [2, 1]}), limits=Limits(max_pixels=GREY.size))


def test_masks_and_maps_come_back_on_the_sources_grid():
    for stored, across, down in orientations(HEAD, *PLANES["coronal"]):
        tags = {"ImageOrientationPatient": [*map(int, across), *map(int, down)]}
        prepared = prepare(dicom(stored, PixelSpacing=[1, 1.7], **tags), TILE)
        assert prepared.source_shape == stored.shape
        mask = (stored > 300).astype(np.uint8)
        moved = prepared.from_source(mask)
        assert (moved == (prepared.pixels[0] > 80)).mean() > 0.99
        np.testing.assert_array_equal(prepared.to_source(moved), mask, strict=True)
        maps = prepared.to_source(np.stack([prepared.pixels[0]] * 2).astype(np.float32))
        assert (maps.shape, maps.dtype) == ((2, *stored.shape), np.float32)
        assert np.corrcoef(maps[1].ravel(), stored.ravel())[0, 1] > 0.99


def test_where_nothing_moved_nothing_is_copied():
    prepared = prepare(dicom(GREY, ImageOrientationPatient=[1, 0, 0, 0, 1, 0]), TILE)
    assert prepared.to_source(GREY) is prepared.from_source(GREY) is GREY


ROW, COLUMN = np.mgrid[1:49, 1:65]
RECTANGLE = {
    "ShutterLeftVerticalEdge": 5,
    "ShutterRightVerticalEdge": 60,
    "ShutterUpperHorizontalEdge": 9,
    "ShutterLowerHorizontalEdge": 40,
}
CIRCLE = {"CenterOfCircularShutter": [20, 30], "RadiusOfCircularShutter": 19}
IN_RECTANGLE = (COLUMN >= 5) & (COLUMN <= 60) & (ROW >= 9) & (ROW <= 40)
IN_CIRCLE = (ROW - 20) ** 2 + (COLUMN - 30) ** 2 <= 19**2


@pytest.mark.parametrize(
    ("shapes", "tags", "visible"),
    [
        ("RECTANGULAR", RECTANGLE, IN_RECTANGLE),
        (["RECTANGULAR", "CIRCULAR"], RECTANGLE | CIRCLE, IN_RECTANGLE & IN_CIRCLE),
        (
            "POLYGONAL",
            {"VerticesOfThePolygonalShutter": [9, 5, 9, 60, 40, 60, 40, 5]},
            IN_RECTANGLE,
        ),
    ],
)
def test_what_a_shutter_hides_is_black_and_sets_no_range(shapes, tags, visible):
    levels = GREY.copy()
    levels[20, 30:32] = 0, 255
    right = levels * visible
    stored = np.where(visible, levels.astype("u2") * 4, 60000)
    for colour, values in (("MONOCHROME2", stored), ("MONOCHROME1", 60000 - stored)):
        data = dicom(values, colour, ShutterShape=shapes, **tags)
        assert np.array_equal(decode(data).image, right)
        assert (
            np.abs(prepare(data, TILE).pixels - prepare(right, TILE).pixels.astype(int)).max() <= 1
        )


@pytest.mark.parametrize("name", ["stretch-resize-1", "stretch-tile-1"])
def test_format_1_rules_keep_the_stored_geometry(name):
    rule = Preprocessing(rule=name, size=32)
    tags = {"ImageOrientationPatient": [0, 1, 0, 1, 0, 0], "PixelSpacing": [2, 1], **RECTANGLE}
    data = dicom(GREY, ShutterShape="RECTANGULAR", SOPClassUID=uid.MRImageStorage, **tags)
    assert np.array_equal(prepare(data, rule).pixels, prepare(GREY, rule).pixels)
