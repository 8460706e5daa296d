"""The UIDs of result objects. They follow from the release and the sources, and nothing else."""

from dataclasses import dataclass
from uuid import NAMESPACE_OID, uuid5

from dropweights.imaging.series.stack import Series

MANUFACTURER = "dropweights"

REPORT_CLASS = "1.2.840.10008.5.1.4.1.1.88.33"
SOP_CLASSES = (REPORT_CLASS, "1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.7")
"""Comprehensive SR, Segmentation and Secondary Capture."""


def derived_uid(*parts: str) -> str:
    """A UID under the root for UUIDs (PS3.5, B.2), from which the parts cannot be read back."""
    return f"2.25.{uuid5(NAMESPACE_OID, ' '.join([MANUFACTURER, *parts])).int}"


IMPLEMENTATION_UID = derived_uid("implementation")


@dataclass(frozen=True)
class Reference:
    """One result object, which is alone in its series."""

    instance: str

    @classmethod
    def of_report(cls, release: str, series: Series) -> "Reference":
        """A PACS that moves images to another study may leave them their own UIDs."""
        frames = (
            f"{header.study_uid}:{header.series_uid}:{header.instance_uid}:{it.frame or 0}"
            for it in series.slices
            if (header := it.header)
        )
        return cls(derived_uid(release, *sorted(frames)))

    @property
    def series(self) -> str:
        return derived_uid(self.instance, "series")

    def sibling(self, role: str) -> "Reference":
        return Reference(derived_uid(self.instance, role))


def is_result(instance: str, series: str, manufacturer: str) -> bool:
    """Whether we made an object. A router may have rewritten its UIDs, or its manufacturer."""
    derived = instance.startswith("2.25.") and instance.isascii()
    return manufacturer == MANUFACTURER or (derived and series == Reference(instance).series)
