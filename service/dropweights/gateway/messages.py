"""The bytes of C-STORE and C-ECHO commands (PS3.7, section 9.3), and of a file's meta group."""

import struct
from dataclasses import dataclass

from dropweights.dicom_results.identity import IMPLEMENTATION_UID

C_STORE, C_ECHO = 0x0001, 0x0030
SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000

_ELEMENT, _SHORT = struct.Struct("<HHI"), struct.Struct("<H")
_NO_DATA_SET = 0x0101


class ProtocolError(Exception):
    """The peer broke the protocol, so its association is aborted."""


@dataclass(frozen=True, slots=True)
class Command:
    field: int
    message_id: bytes
    sop_class: bytes
    instance: bytes

    @classmethod
    def parse(cls, encoded: bytes) -> "Command":
        values, at = {}, 0
        try:
            while at < len(encoded):
                _, element, length = _ELEMENT.unpack_from(encoded, at)
                at += _ELEMENT.size + length
                values[element] = encoded[at - length : at]
            (field,), (data_set,) = _SHORT.unpack(values[0x0100]), _SHORT.unpack(values[0x0800])
            command = cls(field, values[0x0110], values[0x0002], values.get(0x1000, b""))
        except (struct.error, KeyError):
            raise ProtocolError("a command is malformed") from None
        if (field, data_set == _NO_DATA_SET) not in ((C_STORE, False), (C_ECHO, True)):
            raise ProtocolError("a command is neither C-STORE nor C-ECHO")
        return command

    def response(self, status: int, comment: str = "") -> bytes:
        values = {
            0x0002: self.sop_class,
            0x0100: _SHORT.pack(self.field | 0x8000),
            0x0120: self.message_id,
            0x0800: _SHORT.pack(_NO_DATA_SET),
            0x0900: _SHORT.pack(status),
            0x0902: _even(comment.encode("ascii", "replace")[:64], b" "),
            0x1000: self.instance,
        }
        body = b"".join(_ELEMENT.pack(0, tag, len(it)) + it for tag, it in values.items() if it)
        return _ELEMENT.pack(0, 0, 4) + struct.pack("<I", len(body)) + body

    def file_meta(self, syntax: str) -> bytes:
        uids = {
            0x02: self.sop_class[:64],
            0x03: self.instance[:64],
            0x10: syntax.encode(),
            0x12: IMPLEMENTATION_UID.encode(),
        }
        body = struct.pack("<HH2s2xI2s", 2, 1, b"OB", 2, b"\0\1")
        for element, uid in uids.items():
            body += struct.pack("<HH2sH", 2, element, b"UI", len(_even(uid))) + _even(uid)
        return struct.pack("<HH2sHI", 2, 0, b"UL", 4, len(body)) + body


def _even(value: bytes, padding: bytes = b"\0") -> bytes:
    return value + padding * (len(value) % 2)
