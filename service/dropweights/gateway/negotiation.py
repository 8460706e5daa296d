"""Which associations, SOP classes and transfer syntaxes the gateway accepts."""

from collections.abc import Collection
from dataclasses import dataclass

from pydicom import uid
from pynetdicom.pdu import A_ASSOCIATE_AC, A_ASSOCIATE_RJ, A_ASSOCIATE_RQ
from pynetdicom.pdu_primitives import (
    A_ASSOCIATE,
    ImplementationClassUIDNotification,
    MaximumLengthNotification,
)
from pynetdicom.presentation import PresentationContext

from dropweights.dicom_results.identity import IMPLEMENTATION_UID
from dropweights.gateway.messages import ProtocolError
from dropweights.imaging.dicom.frames import SYNTAXES

MAX_PDU_BYTES = 2**20

REJECTIONS = {
    "unknown_calling_ae": (1, 1, 3),
    "wrong_called_ae": (1, 1, 7),
    "too_many_associations": (2, 3, 2),
}
"""Result, source and reason (PS3.8, table 9-21)."""

_LOSSY = {uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless}
_LOSSY |= {uid.JPEG2000, uid.HTJ2K}
_VERIFICATION = "1.2.840.10008.1.1"
_ACCEPTED, _UNKNOWN_CLASS, _UNKNOWN_SYNTAXES = 0, 3, 4


@dataclass(frozen=True)
class Proposal:
    """A request for an association."""

    request: A_ASSOCIATE

    @classmethod
    def decode(cls, pdu: bytes) -> "Proposal":
        try:
            (decoded := A_ASSOCIATE_RQ()).decode(pdu)
            return cls(decoded.to_primitive())
        except Exception:
            raise ProtocolError("the association request is malformed") from None

    def objection(self, own_title: str, callers: Collection[str]) -> str | None:
        """A key of `REJECTIONS`, if the AE titles are not the right ones."""
        if callers and self.request.calling_ae_title.strip() not in callers:
            return "unknown_calling_ae"
        return "wrong_called_ae" if self.request.called_ae_title.strip() != own_title else None

    def acceptance(self) -> tuple[bytes, dict[int, str]]:
        """The PDU to send, and the transfer syntax of each accepted presentation context."""
        contexts = list(map(_answer, self.request.presentation_context_definition_list))
        length, implementation = MaximumLengthNotification(), ImplementationClassUIDNotification()
        length.maximum_length_received = MAX_PDU_BYTES
        implementation.implementation_class_uid = uid.UID(IMPLEMENTATION_UID)
        answer = A_ASSOCIATE()
        answer.application_context_name = self.request.application_context_name
        answer.calling_ae_title = self.request.calling_ae_title
        answer.called_ae_title = self.request.called_ae_title
        answer.presentation_context_definition_results_list = contexts
        answer.user_information = [length, implementation]
        accepted = (it for it in contexts if it.result == _ACCEPTED)
        syntaxes = {it.context_id or 0: str(it.transfer_syntax[0]) for it in accepted}
        return A_ASSOCIATE_AC(answer).encode(), syntaxes


def rejection(reason: str) -> bytes:
    pdu = A_ASSOCIATE_RJ()
    pdu.result, pdu.source, pdu.reason_diagnostic = REJECTIONS[reason]
    return pdu.encode()


def _answer(proposed: PresentationContext) -> PresentationContext:
    """Everything in a study is taken, since one refused object fails a PACS's whole transfer.

    A lossy syntax is chosen only if there is no other, or the PACS might compress for our sake.
    """
    kind = uid.UID(proposed.abstract_syntax or "")
    stored = "Storage" in kind.name and "Commitment" not in kind.name
    known = [it for it in proposed.transfer_syntax if it.type == "Transfer Syntax"]
    ranked = sorted(known, key=lambda it: (it not in SYNTAXES, it in _LOSSY))
    answer = PresentationContext()
    answer.context_id, answer.abstract_syntax = proposed.context_id, proposed.abstract_syntax
    answer.add_transfer_syntax(ranked[0] if ranked else uid.ImplicitVRLittleEndian)
    if kind == _VERIFICATION or stored or not kind.type:  # No type: private, or newer than pydicom
        answer.result = _ACCEPTED if ranked else _UNKNOWN_SYNTAXES
    else:
        answer.result = _UNKNOWN_CLASS
    return answer
