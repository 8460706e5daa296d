"""What a file is, judged by its first bytes and never by its name."""

import re
import zlib
from contextlib import suppress

HEAD = 1024
"""How many bytes `recognise` needs."""
GZIP = b"\x1f\x8b"

# DICOM is first, since its preamble may hold a TIFF header. Without the preamble, a data set opens
# with an element of group 2 or 8: a tag, then a value representation or a short length.
_SIGNATURES = re.compile(
    rb"(?P<DICOM>.{128}DICM|[\x02\x08]\0.\0(?:[A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2})"
    rb"|(?P<JPEG>\xff\xd8\xff)"
    rb"|(?P<PNG>\x89PNG\r\n\x1a\n)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])"
    rb"|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)"
    rb"|(?P<NIfTI>(?:\x5c\x01\0\0|\0\0\x01\x5c).{340}n\+1|(?:\x1c\x02\0\0|\0\0\x02\x1c)n\+2)",
    re.DOTALL,
)


def recognise(head: bytes) -> str | None:
    """`DICOM`, `JPEG`, `PNG`, `TIFF`, `BMP` or `NIfTI`, or None for anything else."""
    if head.startswith(GZIP):
        with suppress(zlib.error):
            inflated = _SIGNATURES.match(zlib.decompressobj(31).decompress(head, HEAD))
            if inflated and inflated.lastgroup == "NIfTI":
                return "NIfTI"
    match = _SIGNATURES.match(head)
    return match.lastgroup if match else None
