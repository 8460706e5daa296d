"""Stored grey values to display levels: modality, VOI, then presentation (PS3.3, C.11).

pydicom's own chain works on whole frames of floats, and skips functional groups. Here the steps
compose into one curve for a look-up table.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_windowing

from dropweights.errors import ImageError
from dropweights.imaging.arrays import Array, Curve, chain, extremes, identity, inverted, line, ramp
from dropweights.imaging.checks import damaged
from dropweights.imaging.contrast import without_hot_pixels
from dropweights.imaging.dicom.attributes import functional_group
from dropweights.imaging.faults import interpreting
from dropweights.imaging.header import Header

# Their modality LUT leads back to X-ray intensity, and is not for display (PS3.3, C.8.7.1.1.2).
_ANGIOGRAPHY = (uid.XRayAngiographicImageStorage, uid.XRayRadiofluoroscopicImageStorage)
_QUANTITATIVE = ("CT", "MR", "NM", "PT")


@interpreting("DICOM header")
def grey_curves(
    pixels: Array,
    dataset: Dataset,
    index: int,
    header: Header,
    shuttered: NDArray[np.bool_] | None,
    format_1: bool,
) -> tuple[Curve, Curve]:
    """From the stored values of frame `index` to the modality's units, and to display levels."""
    low, high = extremes(pixels)
    signed = pixels.dtype.kind != "u"
    units = _modality(functional_group(dataset, index, "PixelValueTransformationSequence"), signed)
    if header.sop_class in _ANGIOGRAPHY and not format_1:
        units = identity
    rescale = units
    lowest, _ = extremes(rescale(np.array([low, high])))
    gap = abs(float(np.diff(rescale(np.array([0.0, 1.0])))[0]))
    fractional = not format_1 and (pixels.dtype.kind == "f" or 0 < gap < 1)
    window = functional_group(dataset, index, "FrameVOILUTSequence")
    voi = _voi(window, signed or lowest < 0, fractional)
    if voi and (dataset.get("Modality") if format_1 else header.modality) == "MR":
        rescale, voi = _fit_mr_window(pixels, (low, high), rescale, voi)
    if voi is None and units is identity and pixels.dtype == np.uint8 and dataset.BitsStored == 8:
        voi = identity
    elif voi is None:
        shown = pixels if format_1 else without_hot_pixels(pixels)
        shown = shown if shuttered is None else shown[~shuttered]
        voi = ramp(*_value_range(shown, rescale, dataset))
    display = chain(rescale, voi, _presentation(dataset))
    if dataset.PhotometricInterpretation == "MONOCHROME1" and header.modality not in _QUANTITATIVE:
        # A film's values have no units, so they are given as its MONOCHROME2 twin would store them.
        ends = -1 if signed else 2 ** dataset.get("BitsStored", 0) - 1
        units = chain(line(-1, low + high if pixels.dtype.kind == "f" else ends), units)
    return units, display


def _number(dataset: Dataset, keyword: str) -> float | None:
    value: Any = dataset.get(keyword)
    value = value[0] if isinstance(value, MultiValue) else value
    if value is None or value == "":
        return None
    if not np.isfinite(float(value)):
        raise ImageError(f"{keyword} is not a finite number; export the file again")
    return float(value)


def _first_table(source: Dataset, keyword: str) -> Dataset | None:
    """Some writers leave an item in the sequence, with nothing in it."""
    items = source.get(keyword)
    return items[0] if items and items[0].get("LUTData") not in (None, b"") else None


def _table(item: Dataset, signed: bool) -> tuple[Curve, Array]:
    """A LUT as a function that clamps at both ends, and its entries (C.11.1.1)."""
    count, first, _ = item.LUTDescriptor
    count = count % 2**16 or 2**16
    if signed and first >= 2**15:  # Implicit VR does not say whether the descriptor is signed.
        first -= 2**16
    data = item.LUTData
    if isinstance(data, bytes):
        word = ">u2" if item.original_encoding[1] is False else "<u2"
        data = np.frombuffer(data, word)
    entries = np.atleast_1d(data)
    if len(entries) == (count + 1) // 2 < count:  # Two 8-bit entries share each word.
        entries = entries.astype("<u2").view(np.uint8)
    if len(entries) < count:
        raise damaged("look-up table")
    entries = entries[:count].astype(np.float64)
    return partial(_look_up, entries, int(first)), entries


def _look_up(entries: Array, first: int, values: Array) -> Array:
    indices: Array = np.rint(values - first).clip(0, len(entries) - 1).astype(int)
    return entries[indices]


def _white(entries: Array) -> int:
    """A table's full scale, from the bits in use: descriptors often declare more."""
    return (1 << int(entries.max()).bit_length()) - 1 or 1


def _modality(source: Dataset, signed: bool) -> Curve:
    if table := _first_table(source, "ModalityLUTSequence"):
        return _table(table, signed)[0]
    slope = _number(source, "RescaleSlope") or 1
    intercept = _number(source, "RescaleIntercept") or 0
    return identity if (slope, intercept) == (1, 0) else line(slope, intercept)


def _voi(source: Dataset, signed: bool, fractional: bool) -> Curve | None:
    if table := _first_table(source, "VOILUTSequence"):
        look_up, entries = _table(table, signed)
        return chain(look_up, line(255 / _white(entries)))
    center, width = _number(source, "WindowCenter"), _number(source, "WindowWidth")
    if center is None or width is None or width <= 0:
        return None
    function = source.get("VOILUTFunction")
    if function not in ("LINEAR_EXACT", "SIGMOID"):
        # LINEAR is made for integers: it takes 1 from the width, which ruins a narrow window.
        function = "LINEAR_EXACT" if width < 1 or (fractional and width < 16) else "LINEAR"
    window = Dataset()
    window.WindowCenter, window.WindowWidth, window.VOILUTFunction = center, width, function
    # pydicom's output spans the stored range, so these ask for 0..255.
    window.PhotometricInterpretation = "MONOCHROME2"
    window.BitsStored, window.PixelRepresentation = 8, 0
    return partial(apply_windowing, ds=window)


def _fit_mr_window(
    pixels: Array, bounds: tuple[float, float], rescale: Curve, voi: Curve
) -> tuple[Curve, Curve | None]:
    """Some MR scanners give a window for the stored values, although they also give a rescale.

    The standard's order holds unless it flattens a picture that the other order shows well.
    """
    if rescale is not identity:
        step = max(1, min(pixels.shape) // 128)
        sample = pixels[::step, ::step].astype(np.float64)
        bits, white = _detail(voi(rescale(sample)))
        stored_bits, stored_white = _detail(voi(sample))
        burnt_out = white > 1 / 3 and stored_white < 0.05 and stored_bits > bits
        if bits < stored_bits / 2 or burnt_out:
            return identity, voi
    flat = np.ptp(np.rint(voi(rescale(np.linspace(*bounds, 256))))) == 0
    return rescale, None if flat else voi


def _detail(levels: Array) -> tuple[float, float]:
    """The entropy of a picture's levels in bits, and the share of it that is white."""
    shares = np.bincount(np.rint(levels).astype(int).ravel(), minlength=256) / levels.size
    used = shares[shares > 0]
    return -(used * np.log2(used)).sum(), shares[255]


def _value_range(pixels: Array, rescale: Curve, dataset: Dataset) -> tuple[float, float]:
    """The range after the modality step, without padding (C.7.5.1.1.2)."""
    values = np.array(extremes(pixels))
    padding = [dataset.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    padding = [value for value in padding if isinstance(value, int)]
    if padding or dataset.get("ModalityLUTSequence"):
        values = np.unique(pixels)
    if padding:
        ends = np.array(padding).astype(pixels.dtype)  # Signed values are often written unsigned.
        inside = values[(values < ends.min()) | (values > ends.max())]
        values = inside if len(inside) > 1 else values
    return extremes(rescale(values.astype(np.float64)))


def _presentation(dataset: Dataset) -> Curve:
    if table := _first_table(dataset, "PresentationLUTSequence"):
        look_up, entries = _table(table, signed=False)
        return chain(partial(_position, len(entries)), look_up, line(255 / _white(entries)))
    inverse = dataset.get("PresentationLUTShape") == "INVERSE"
    return inverted if inverse or dataset.PhotometricInterpretation == "MONOCHROME1" else identity


def _position(count: int, levels: Array) -> Array:
    return levels / 255 * (count - 1)
