"""One peer's association, as the acceptor's side of the DICOM upper layer (PS3.8, section 9).

pynetdicom negotiates it. Its own acceptor is not used, since that polls twice for each image and
holds a whole object in memory, whatever its size.
"""

import logging
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

from dropweights.errors import DropweightsError, ImageError
from dropweights.gateway import messages
from dropweights.gateway.intake import Arrival, Intake
from dropweights.gateway.messages import Command, ProtocolError
from dropweights.gateway.metrics import GatewayMetrics
from dropweights.gateway.negotiation import MAX_PDU_BYTES, Proposal

_PDU, _FRAGMENT = struct.Struct(">BxI"), struct.Struct(">IBB")
_REQUEST, _DATA, _RELEASE, _RELEASED, _ABORT = 1, 4, 5, 6, 7
_IS_COMMAND, _IS_LAST = 1, 2
_LONGEST_COMMAND = 2**14
_QUICK_ACK: int | None = getattr(socket, "TCP_QUICKACK", None)

_log = logging.getLogger(__name__)


class Association:
    """`series` has the keys that gained images. Unless it ends `whole`, they may lack some."""

    def __init__(self, connection: socket.socket, intake: Intake, metrics: GatewayMetrics) -> None:
        self._connection, self._intake, self._metrics = connection, intake, metrics
        self._reader = connection.makefile("rb", 2**16)
        self._refused = self.whole = False
        self.series: set[str] = set()

    def proposal(self) -> Proposal:
        kind, length = self._next_pdu()
        if kind != _REQUEST:
            raise ProtocolError("the first PDU is not an association request")
        return Proposal.decode(_PDU.pack(kind, length) + self._read(length))

    def serve(self, proposal: Proposal) -> None:
        """Accept it, and answer each command until the peer releases the association."""
        accepted, syntaxes = proposal.acceptance()
        self.send(accepted)
        encoded, fragments = b"", self._fragments()
        for context, flags, fragment in fragments:
            encoded += fragment
            if context not in syntaxes or not flags & _IS_COMMAND:
                raise ProtocolError("data came without a command, or in a refused context")
            if len(encoded) > _LONGEST_COMMAND:
                raise ProtocolError("a command is too long")
            if flags & _IS_LAST:
                command, encoded = Command.parse(encoded), b""
                outcome = messages.SUCCESS, ""
                if command.field == messages.C_STORE:
                    outcome = self._store(command, syntaxes[context], fragments)
                response = command.response(*outcome)
                item = _FRAGMENT.pack(len(response) + 2, context, _IS_COMMAND | _IS_LAST) + response
                self.send(_PDU.pack(_DATA, len(item)) + item)
        self.whole = not self._refused
        self.send(_PDU.pack(_RELEASED, 4) + bytes(4))

    def send(self, pdu: bytes) -> None:
        self._connection.sendall(pdu)
        if _QUICK_ACK:  # Or a peer that uses Nagle's algorithm waits 40 ms in every image.
            self._connection.setsockopt(socket.IPPROTO_TCP, _QUICK_ACK, 1)

    def abort(self) -> None:
        with suppress(OSError):
            self.send(_PDU.pack(_ABORT, 4) + bytes([0, 0, 2, 0]))

    def close(self) -> None:
        self._reader.close()

    def _store(
        self, command: Command, syntax: str, fragments: Iterator[tuple[int, int, bytes]]
    ) -> tuple[int, str]:
        arrival = Arrival(self._intake, command.file_meta(syntax), syntax)
        try:
            for _, flags, fragment in fragments:
                if flags & _IS_COMMAND:
                    break
                arrival.write(fragment)
                if flags & _IS_LAST:
                    return self._finish(arrival)
            raise ProtocolError("an image was cut short")
        finally:
            arrival.discard()

    def _finish(self, arrival: Arrival) -> tuple[int, str]:
        try:
            key = arrival.finish()
        except (DropweightsError, OSError) as error:
            bad = isinstance(error, ImageError)
            why = f"the spool: {error.strerror}" if isinstance(error, OSError) else str(error)
            self._metrics.objects["unreadable" if bad else "no_room"].inc()
            if not self._refused:
                _log.error("refused an image: %s", why)
            self._refused = True
            return messages.CANNOT_UNDERSTAND if bad else messages.OUT_OF_RESOURCES, why
        self._metrics.objects["stored" if key else "own_result"].inc()
        if key:
            self.series.add(key)
        return messages.SUCCESS, ""

    def _fragments(self) -> Iterator[tuple[int, int, bytes]]:
        """Each fragment's presentation context, flags and bytes."""
        while True:
            kind, left = self._next_pdu()
            if kind == _RELEASE:
                self._read(left)
                return
            if kind == _ABORT:
                raise ConnectionAbortedError
            if kind != _DATA:
                raise ProtocolError("a PDU is of an unexpected type")
            while left:
                length, context, flags = _FRAGMENT.unpack(self._read(_FRAGMENT.size))
                left -= length + 4
                if length < 2 or left < 0:
                    raise ProtocolError("a fragment does not fit its PDU")
                yield context, flags, self._read(length - 2)

    def _next_pdu(self) -> tuple[int, int]:
        kind, length = _PDU.unpack(self._read(_PDU.size))
        if length > MAX_PDU_BYTES:
            raise ProtocolError("a PDU is too long; the peer may be speaking TLS or HTTP")
        return kind, length

    def _read(self, count: int) -> bytes:
        if len(found := self._reader.read(count)) < count:
            raise ConnectionResetError
        return found
