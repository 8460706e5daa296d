"""One answer about one series, and what all of its objects have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from typing import Any

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dropweights.dicom_results import wording
from dropweights.dicom_results.identity import MANUFACTURER, Reference
from dropweights.dicom_results.sources import Origin
from dropweights.prediction import Prediction
from dropweights.release.manifest import Code

SCHEME = "99DROPWEIGHTS"
"""The private coding scheme of concepts that DICOM lacks, and of classes that have no code."""

_SOFTWARE = f"dropweights {version('dropweights')}"
_SERIES_NUMBERS = {"capture": 9001, "report": 9002, "mask": 9003, "uncertainty": 9004}


def own_code(value: str, meaning: str) -> hd.sr.CodedConcept:
    return hd.sr.CodedConcept(wording.short(value), SCHEME, wording.short(meaning))


@dataclass(frozen=True)
class Result:
    """`predecessors` are the reports that this one replaces."""

    answer: Prediction
    origin: Origin
    class_codes: Mapping[str, Code]
    predecessors: Sequence[Reference]

    @property
    def accepted(self) -> bool:
        return self.answer.decision == "accept"

    @property
    def classes(self) -> list[str]:
        return list(self.answer.probabilities)

    @cached_property
    def report(self) -> Reference:
        return Reference.of_report(self.answer.release, self.origin.series)

    def code(self, name: str) -> hd.sr.CodedConcept:
        if known := self.class_codes.get(name):
            return hd.sr.CodedConcept(
                *map(wording.short, (known.value, known.scheme, known.meaning))
            )
        return own_code(name, name)

    def scope(self) -> str:
        count = len(self.origin.series.slices)
        number = self.origin.valid("SeriesNumber")
        text = f"From {count} image{'s' * (count > 1)}{f' of series {number}' if number else ''}."
        earlier = ", ".join(it.instance for it in self.predecessors)
        return f"{text} It replaces the earlier result {earlier}." if earlier else text

    def naming(self, role: str) -> dict[str, Any]:
        """The arguments that highdicom's constructors share."""
        answer = self.answer
        reference = self.report if role == "report" else self.report.sibling(role)
        model = hd.ContributingEquipment(
            MANUFACTURER,
            codes.DCM.ProcessingEquipment,
            manufacturer_model_name=answer.model,
            software_versions=str(answer.version),
            device_serial_number=answer.release,
            contribution_description=f"{wording.provenance(answer)} {wording.notice(answer)}",
        )
        kind = "summary" if role == "capture" else role
        return {
            "sop_instance_uid": reference.instance,
            "series_instance_uid": reference.series,
            "series_number": _SERIES_NUMBERS[role],
            "series_description": wording.series_description(answer, kind),
            "instance_number": 1,
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": answer.model,
            "software_versions": (f"{answer.model[:48]} v{answer.version}", _SOFTWARE),
            "device_serial_number": answer.release,
            "contributing_equipment": [model],
        }

    def in_study(self, made: Dataset) -> Dataset:
        """Give the object its patient and study, and the character set that its text needs."""
        made.update(self.origin.patient_and_study())
        texts = (str(it.value) for it in made.iterall() if it.VR in _TEXT)
        if not all(map(str.isascii, texts)):
            made.SpecificCharacterSet = "ISO_IR 192"
        return made


_TEXT = {"LO", "LT", "PN", "SH", "ST", "UC", "UT"}
