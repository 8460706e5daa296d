"""The answer as a picture, in a Secondary Capture that any viewer shows."""

from collections.abc import Iterator
from functools import cache

import highdicom as hd
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from pydicom import Dataset

from dropweights.dicom_results import wording
from dropweights.dicom_results.result import Result
from dropweights.dicom_results.sources import stub
from dropweights.errors import printable
from dropweights.imaging.decoding import decode
from dropweights.imaging.geometry import Regridding
from dropweights.segmentation.panel import CLASS_COLOURS

_WIDTH, _MARGIN, _PICTURE = 720, 16, 448
# No green or red, which would read as healthy or ill.
_ACCEPTED, _REFERRED, _WARNING, _PLAIN = "#1f4e79", "#7a4f00", "#5b2a86", "black"


def secondary_capture(result: Result) -> Dataset:
    source = stub(result.origin.series.slices[0])
    made = hd.sc.SCImage(
        np.asarray(_page(result)),
        "RGB",
        8,
        "PATIENT",
        source.StudyInstanceUID,
        patient_orientation=("L", "F"),
        **result.naming("capture"),
    )
    made.PatientOrientation = []  # It is a page, and highdicom has no way to say so.
    made.Laterality = result.origin.valid("Laterality")
    made.ConversionType, made.BurnedInAnnotation = "WSD", "NO"
    made.ImageComments = printable(" ".join(text for text, *_ in _paragraphs(result)))[:2500]
    return result.in_study(made)


def _paragraphs(result: Result) -> Iterator[tuple[str, int, str]]:
    """Text, its size, and its background."""
    answer = result.answer
    yield wording.notice(answer), 18, _WARNING
    yield wording.headline(answer), 26, _ACCEPTED if result.accepted else _REFERRED
    for line in wording.details(answer):
        yield line, 18, _PLAIN
    for line in (result.scope(), wording.certificate(answer), wording.provenance(answer)):
        yield line, 14, _PLAIN


def _page(result: Result) -> Image.Image:
    parts = [_text(*it) for it in _paragraphs(result)]
    if result.accepted:  # A picture beside a referral would pass for a key image.
        parts[2:2] = _key_image(result)
    page = Image.new("RGB", (_WIDTH, sum(it.height for it in parts) + _MARGIN))
    top = 0
    for part in parts:
        page.paste(part, ((_WIDTH - part.width) // 2, top))
        top += part.height
    return page


def _key_image(result: Result) -> Iterator[Image.Image]:
    """The slice with most of the mask, or else the one that speaks most for the label."""
    answer, slices = result.answer, result.origin.series.slices
    index, masks = len(slices) // 2, None
    if answer.segmentation:
        masks = answer.segmentation.mask.reshape(result.origin.series.shape)
        index = int(np.argmax([np.count_nonzero(it) for it in masks])) if masks.any() else index
    elif answer.slices and answer.label in answer.probabilities:
        index = int(np.argmax([it.probabilities[answer.label] for it in answer.slices]))
    scan = decode(slices[index].source, frame=slices[index].frame, limits=result.origin.limits)
    picture = ImageOps.contain(scan.upright_image(), (_PICTURE, _PICTURE)).convert("RGB")
    caption = f"Slice {index + 1} of {len(slices)}. Not for diagnosis."
    if masks is not None:
        upright = Regridding.upright(scan.shape, scan.geometry, square=True).from_source(
            masks[index]
        )
        classes = Image.fromarray(upright).resize(picture.size, Image.Resampling.NEAREST)
        opacity = classes.point(lambda value: 110 * (value > 0))
        classes.putpalette(CLASS_COLOURS)
        picture.paste(classes.convert("RGB"), mask=opacity)
    yield picture
    yield _text(caption, 14, _PLAIN)
    for number in np.unique(masks[index]).tolist() if masks is not None else ():
        if number:
            ink = f"#{CLASS_COLOURS[3 * number : 3 * number + 3].hex()}"
            yield _text(result.classes[number], 14, _PLAIN, ink)


def _text(text: str, size: int, background: str, ink: str = "white") -> Image.Image:
    font, lines = _font(size), [""]
    for word in printable(text).split():
        if lines[-1] and font.getlength(f"{lines[-1]} {word}") > _WIDTH - 2 * _MARGIN:
            lines.append("")
        lines[-1] = f"{lines[-1]} {word}".lstrip()
    step, padding = round(1.3 * size), 3 if background == _PLAIN else 10
    block = Image.new("RGB", (_WIDTH, step * len(lines) + 2 * padding), background)
    for row, line in enumerate(lines):
        ImageDraw.Draw(block).text((_MARGIN, padding + row * step), line, ink, font)
    return block


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
