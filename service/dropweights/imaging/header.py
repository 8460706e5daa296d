"""The facts of a DICOM header that later steps need, in a form that needs no DICOM library."""

import hashlib
from dataclasses import dataclass

# DICOM's defined terms for Modality (PS3.3, C.7.3.1.1.1), current and retired.
MODALITIES = frozenset(
    """
    ANN AR AS ASMT AU BDUS BI BMD CD CF CFM CP CR CS CT CTPROTOCOL DD DF DG DM DMS DOC DS DX EC ECG
    EEG EMG EOG EPS ES FA FID FS GM HC HD IO IOL IVOCT IVUS KER KO LEN LP LS M3D MA MG MR MS NM OAM
    OCT OP OPM OPR OPT OPTBSV OPTENF OPV OSS OT PA PLAN POS PR PT PX REG RESP RF RG RTDOSE RTIMAGE
    RTINTENT RTPLAN RTRAD RTRECORD RTSEGANN RTSTRUCT RWV SEG SM SMR SR SRF ST STAIN TEXTUREMAP TG US
    VA VF XA XAPROTOCOL XC
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True, repr=False)
class Header:
    """None or empty means that the tag is missing or blank.

    Only `modality` is safe to show. The rest is the file's own text and may identify the patient,
    so it stays out of `repr`, and must stay out of logs, metrics and errors.
    """

    modality: str | None = None
    """A defined term or `OTHER`. If the tag is blank, it is the one that the SOP class implies."""
    sop_class: str | None = None
    study_uid: str | None = None
    series_uid: str | None = None
    instance_uid: str | None = None
    patient_id: str | None = None
    scanner: str | None = None
    """Manufacturer, model, and serial number or else station name, joined by ` / `."""
    body_part: str | None = None
    image_type: tuple[str, ...] = ()
    """The values of Image Type, and of the frame's own Frame Type."""
    series_description: str | None = None
    protocol_name: str | None = None
    study_description: str | None = None
    burned_in_text: bool = False
    for_processing: bool = False

    @property
    def scanner_hash(self) -> int:
        """64 bits that stand for the scanner, or 0 if the header names none."""
        digest = hashlib.sha256(self.scanner.encode(errors="replace")) if self.scanner else None
        return int.from_bytes(digest.digest()[:8]) if digest else 0

    def __repr__(self) -> str:
        return f"Header(modality={self.modality!r}, ...)"


def scanner_name(scanner: int) -> str:
    """How logs, metrics and commands write a scanner's hash."""
    return f"{scanner:016x}" if scanner else "unknown"


def standard_modality(value: object) -> str | None:
    """The defined term, or `OTHER` in place of what could be any text. None if there is none."""
    term = str(value or "").strip().upper()
    return (term if term in MODALITIES else "OTHER") if term else None
