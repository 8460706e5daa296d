"""Which scans a release is meant for, judged by their DICOM header."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, StringConstraints

from dropweights.imaging.header import Header

EligibilityRule = Literal[
    "modality",
    "sop_class",
    "for_processing",
    "localizer",
    "body_part",
    "image_type",
    "series_description",
    "burned_in_text",
]

_LOCALIZERS = (
    *("*localizer*", "*localiser*", "*scout*", "*topogram*", "*scanogram*", "*surview*"),
    *("*survey*", "pilot", "loc", "locator", "3 plane loc*", "3 pl loc*", "smartbrain"),
)
_LONGEST_TEXT = 1024  # DICOM allows 64 characters.


def _words(text: str) -> str:
    """Lower-case runs of letters or of digits, without accents, each between spaces."""
    letters = unicodedata.normalize("NFKD", text[:_LONGEST_TEXT].casefold())
    plain = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(["", *re.findall(r"\d+|[^\W\d_]+", plain), ""])


@lru_cache(maxsize=1024)
def _needle(phrase: str) -> str:
    """What to look for in `_words`. A `*` at either end lets the word go on."""
    return _words(phrase)[phrase.startswith("*") : -1 if phrase.endswith("*") else None]


def _mentions(text: str | None, phrases: Iterable[str]) -> bool:
    words = _words(text) if text else ""
    return any(_needle(phrase) in words for phrase in phrases)


def _check_phrase(phrase: str) -> str:
    if not _needle(phrase).strip() or re.search(r"[*|^$\[\]()?\\]", phrase.strip("*")):
        raise ValueError(
            f"{phrase!r} is not a word or phrase; patterns are not supported, "
            "except for a * at the start or the end"
        )
    return phrase


Phrases = tuple[Annotated[str, AfterValidator(_check_phrase)], ...]
Term = Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True, min_length=1)]
Uid = Annotated[str, StringConstraints(pattern=r"^[0-9]+(\.[0-9]+)+$", max_length=64)]


class Eligibility(BaseModel):
    """The rules that a scan must pass. An empty list allows anything, and so does a missing tag.

    Phrases match whole words, whatever their case, accents and punctuation.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    modalities: tuple[Term, ...] = ()
    sop_classes: tuple[Uid, ...] = ()
    body_parts: Phrases = ()
    other_body_parts: Phrases = ()
    """Words that show another part of the body in a description that names none of `body_parts`."""
    image_types: Phrases = ()
    excluded_image_types: Phrases = ()
    series_descriptions: Phrases = ()
    excluded_series_descriptions: Phrases = ()
    allow_localizers: bool = False
    allow_burned_in_text: bool = False
    allow_for_processing: bool = False

    @classmethod
    def only_modalities(cls, modalities: Iterable[str]) -> "Eligibility":
        """The rules of a format 1 release."""
        return cls(
            modalities=tuple(modalities),
            allow_localizers=True,
            allow_burned_in_text=True,
            allow_for_processing=True,
        )

    def failed_rule(self, header: Header | None) -> EligibilityRule | None:
        """The name of the first rule that the scan fails. An image without a header fails none."""
        if header is None:
            return None
        types = " ".join(header.image_type)
        series = header.series_description or header.protocol_name
        failures: dict[EligibilityRule, bool] = {
            "modality": _outside(header.modality, self.modalities),
            "sop_class": _outside(header.sop_class, self.sop_classes),
            "for_processing": header.for_processing and not self.allow_for_processing,
            "localizer": not self.allow_localizers and _mentions(f"{types} {series}", _LOCALIZERS),
            "body_part": self._shows_other_part(header),
            "image_type": _unlisted(types, self.image_types)
            or _mentions(types, self.excluded_image_types),
            "series_description": _unlisted(series, self.series_descriptions)
            or _mentions(series, self.excluded_series_descriptions),
            "burned_in_text": header.burned_in_text and not self.allow_burned_in_text,
        }
        return next((rule for rule, failed in failures.items() if failed), None)

    def _shows_other_part(self, header: Header) -> bool:
        """The most specific text that names a part decides, since a study can cover several."""
        if _unlisted(header.body_part, self.body_parts):
            return True
        texts = header.series_description, header.body_part, header.protocol_name
        for text in (*texts, header.study_description):
            if _mentions(text, self.body_parts):
                return False
            if _mentions(text, self.other_body_parts):
                return True
        return False


def _outside(value: str | None, allowed: tuple[str, ...]) -> bool:
    return bool(value and allowed and value not in allowed)


def _unlisted(text: str | None, phrases: tuple[str, ...]) -> bool:
    return bool(text and phrases and not _mentions(text, phrases))
