"""A frame's geometry and its display shutter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from dropweights.imaging.dicom.attributes import Attributes
from dropweights.imaging.geometry import Geometry, Vector

_LETTERS = dict(zip("LPHRAF", np.vstack([np.eye(3), -np.eye(3)]), strict=True))
_OWN_CONVENTIONS = ("MG", "IO", "PX", "OP", "OPT", "US")  # Viewers do not turn these by anatomy.
_LONGEST_PIXEL = 20  # A more extreme aspect ratio is a mistake in the header.


def read_geometry(attributes: Attributes, modality: str | None) -> Geometry:
    spacing = (
        attributes.numbers("PixelSpacing", 2, "PixelMeasuresSequence")
        or attributes.numbers("ImagerPixelSpacing", 2, "FramePixelDataPropertiesSequence")
        or attributes.numbers("NominalScannedPixelSpacing", 2)
    )
    spacing = spacing if spacing and min(spacing) > 0 else []
    height, width = spacing or attributes.numbers("PixelAspectRatio", 2) or (1, 1)
    plausible = 0 < max(height, width) <= _LONGEST_PIXEL * min(height, width)
    origin = attributes.numbers("ImagePositionPatient", 3, "PlanePositionSequence")
    human = attributes.text("AnatomicalOrientationType") != "QUADRUPED"
    return Geometry(
        spacing=tuple(spacing) or None,
        directions=_directions(attributes) if human and modality not in _OWN_CONVENTIONS else None,
        origin=_vector(origin) if origin else None,
        aspect=height / width if plausible else 1.0,
    )


def _vector(values: Any) -> Vector:
    x, y, z = map(float, values)
    return x, y, z


def _directions(attributes: Attributes) -> tuple[Vector, Vector] | None:
    """Down the columns and along the rows. DICOM gives them in the other order."""
    cosines = attributes.numbers("ImageOrientationPatient", 6, "PlaneOrientationSequence")
    if any(cosines):
        axes = np.reshape(cosines, (2, 3))
    else:
        names = [str(name).strip().upper() for name in attributes.values("PatientOrientation")]
        if len(names) != 2 or not all(name and set(name) <= set(_LETTERS) for name in names):
            return None
        # Later letters refine the first one, in decreasing order of weight (PS3.3, C.7.6.1.1.1).
        axes = np.array(
            [sum(_LETTERS[it] / 4**rank for rank, it in enumerate(name[:3])) for name in names]
        )
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    (first, shared), (_, second) = (axes @ axes.T).tolist()
    if not 0.5**2 < first * second - shared**2 < 1.5**2:  # The squared area that they span.
        return None
    return _vector(axes[1]), _vector(axes[0])


def read_shutter(
    attributes: Attributes, shape: tuple[int, ...], aspect: float
) -> NDArray[np.bool_] | None:
    """The hidden pixels (PS3.3, C.7.6.11). A shutter that leaves next to nothing is ignored."""
    macro = "FrameDisplayShutterSequence"
    if not (shapes := attributes.values("ShutterShape", macro)):
        return None
    rows, columns = np.ogrid[1 : shape[0] + 1, 1 : shape[1] + 1]
    hidden = np.zeros(shape, bool)
    sides = ("LeftVertical", "RightVertical", "UpperHorizontal", "LowerHorizontal")
    edges = [edge for side in sides for edge in attributes.numbers(f"Shutter{side}Edge", 1, macro)]
    if "RECTANGULAR" in shapes and len(edges) == 4:
        left, right, upper, lower = edges
        hidden |= (columns < left) | (columns > right)
        hidden |= (rows < upper) | (rows > lower)
    circle = attributes.numbers("CenterOfCircularShutter", 2, macro)
    circle += attributes.numbers("RadiusOfCircularShutter", 1, macro)
    if "CIRCULAR" in shapes and len(circle) == 3:
        row, column, radius = circle
        hidden |= (columns - column) ** 2 > radius**2 - ((rows - row) * aspect) ** 2
    corners = attributes.numbers("VerticesOfThePolygonalShutter", None, macro)
    if "POLYGONAL" in shapes and len(corners) in range(6, 2048, 2):
        points = np.reshape(corners, (-1, 2))[:, ::-1].clip(-(2**17), 2**17) - 1
        outside = Image.new("1", (shape[1], shape[0]), 1)
        ImageDraw.Draw(outside).polygon(points.ravel().tolist(), fill=0)
        hidden |= np.asarray(outside)
    return hidden if 0 < hidden.mean() < 0.99 else None
