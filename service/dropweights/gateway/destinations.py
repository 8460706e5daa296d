"""Where results go: a C-STORE peer, a STOW-RS service, or a folder."""

import socket
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from pydicom import dcmread, uid
from pynetdicom import AE
from pynetdicom.status import code_to_category

from dropweights.credentials import read_token
from dropweights.dicom_results.identity import IMPLEMENTATION_UID, SOP_CLASSES
from dropweights.errors import DropweightsError, UnavailableError
from dropweights.gateway.disk import write_whole
from dropweights.gateway.settings import GatewaySettings

_CONNECT_SECONDS = 10
_PASSING_HTTP = (401, 403, 404, 407, 408, 425, 429)
"""These, like 3xx and 5xx, are about the service or our credentials, and not about one object."""

Send = Callable[[Path], None]


class RefusedError(DropweightsError):
    """The destination will not take this object, however often it is asked."""


def connect(settings: GatewaySettings) -> AbstractContextManager[Send]:
    """A `Send` returns once the file is safe at the destination.

    It raises `RefusedError`, or else `UnavailableError` if trying later may help.
    """
    return (_folder if settings.output else _c_store if settings.peer else _stow_rs)(settings)


@contextmanager
def _folder(settings: GatewaySettings) -> Iterator[Send]:
    def send(path: Path) -> None:
        assert settings.output
        try:
            settings.output.mkdir(0o700, parents=True, exist_ok=True)
            write_whole(settings.output / path.name, path.read_bytes(), 0o640)
        except OSError as error:
            raise UnavailableError(f"cannot write to --output: {error.strerror}") from None

    yield send


@contextmanager
def _c_store(settings: GatewaySettings) -> Iterator[Send]:
    peer, tls, own = settings.peer, settings.sending_tls(), AE(settings.ae_title)
    assert peer
    own.implementation_class_uid = uid.UID(IMPLEMENTATION_UID)
    own.implementation_version_name = None
    own.connection_timeout = min(_CONNECT_SECONDS, settings.stall_timeout)
    own.acse_timeout = own.dimse_timeout = own.network_timeout = settings.stall_timeout
    for kind in SOP_CLASSES:
        own.add_requested_context(kind, [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
    try:
        link = own.associate(
            peer.host, peer.port, ae_title=peer.title, tls_args=(tls, peer.host) if tls else None
        )
    except OSError:
        raise UnavailableError(f"the name {peer.host} does not resolve") from None
    if link.is_rejected:
        why = link.acceptor.primitive.reason_str  # type: ignore[union-attr]
        raise UnavailableError(f"{settings.send} rejects the association: {why}")
    if not (link.is_established or link.rejected_contexts):
        raise UnavailableError(
            f"no association with {settings.send}: it is down, or its TLS settings differ"
        )
    if connection := link.dul.socket and link.dul.socket.socket:
        # pynetdicom leaves a send to wait for ever on a peer that has stopped reading.
        connection.settimeout(settings.stall_timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(path: Path) -> None:
        dataset = dcmread(path)
        if any(it.abstract_syntax == dataset.SOPClassUID for it in link.rejected_contexts):
            raise RefusedError(f"{settings.send} does not take {dataset.SOPClassUID.name}")
        status = link.send_c_store(dataset).get("Status") if link.is_established else None
        if status is None:
            raise UnavailableError(f"{settings.send} did not answer")
        _check(status, settings)

    try:
        yield send
    finally:
        link.release()


@contextmanager
def _stow_rs(settings: GatewaySettings) -> Iterator[Send]:
    import requests
    from dicomweb_client import DICOMwebClient

    def send(path: Path) -> None:
        dataset = dcmread(path)
        try:
            answer = client.store_instances([dataset])
        except (requests.RequestException, KeyError, ValueError, SyntaxError) as error:
            why = type(error).__name__
            raise UnavailableError(f"no STOW-RS answer from {settings.send} ({why})") from None
        if failed := answer.get("FailedSOPSequence"):
            _check(failed[0].get("FailureReason") or 0xC000, settings)
        elif not answer.get("ReferencedSOPSequence"):  # A proxy's login page has status 200 too.
            raise UnavailableError(f"{settings.send} does not confirm that it stored the object")

    def look_at(response: requests.Response, **_: object) -> None:
        """dicomweb-client drops the body of a 409, and of a media type that has a parameter."""
        response.headers["Content-Type"] = response.headers.get("Content-Type", "").split(";")[0]
        if (code := response.status_code) == 409 and "dicom" in response.headers["Content-Type"]:
            response.status_code = 202
        elif code >= 300:
            passing = code in _PASSING_HTTP or not 400 <= code < 500
            kind = UnavailableError if passing else RefusedError
            raise kind(f"{settings.send} answers with HTTP status {code}")

    with requests.Session() as session:
        session.headers["Accept"] = "application/dicom+json"
        # Patient data goes to this address alone, and through no proxy of the environment's.
        session.trust_env = False
        session.hooks["response"].append(look_at)
        session.verify = str(settings.send_ca) if settings.send_ca else True
        if settings.send_cert:
            session.cert = str(settings.send_cert), str(settings.send_key)
        if settings.send_token_file:
            session.headers["Authorization"] = f"Bearer {read_token(settings.send_token_file)}"
        url = str(settings.send).rstrip("/").removesuffix("/studies")
        client = DICOMwebClient(url, session, chunk_size=2**40, timeout=settings.stall_timeout)
        client.set_http_retry_params(retry=False)
        yield send


def _check(status: int, settings: GatewaySettings) -> None:
    """0111 is a duplicate, so an earlier attempt got through. A7xx and 0110 may pass."""
    if code_to_category(status) not in ("Success", "Warning") and status != 0x0111:
        kind = UnavailableError if status >> 8 == 0xA7 or status == 0x0110 else RefusedError
        raise kind(f"{settings.send} answers with the DICOM status {status:04X}")
