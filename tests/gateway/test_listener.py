"""The DICOM port, against DCMTK, pynetdicom and broken peers."""

import random
import socket
import ssl
import struct
import subprocess
from contextlib import ExitStack, suppress

import numpy as np
import pytest
import trustme
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate
from pynetdicom import AE, evt
from pynetdicom.sop_class import StudyRootQueryRetrieveInformationModelFind, Verification

from dropweights.gateway.listener import MAX_ASSOCIATIONS
from dropweights.gateway.spool import Spool
from dropweights.imaging.dicom.frames import SYNTAXES
from tests.gateway.nodes import Pacs, dcmtk, gateway, until
from tests.gateway.studies import mr_series, values
from tests.imaging.encodings import saved, written

_CONVERTERS = {
    uid.ImplicitVRLittleEndian: "dcmconv +ti",
    uid.ExplicitVRLittleEndian: "dcmconv +te",
    uid.ExplicitVRBigEndian: "dcmconv +tb",
    uid.DeflatedExplicitVRLittleEndian: "dcmconv +td",
    uid.RLELossless: "dcmcrle",
    uid.JPEGBaseline8Bit: "dcmcjpeg +eb +un",
    uid.JPEGExtended12Bit: "dcmcjpeg +ee +un",
    uid.JPEGLossless: "dcmcjpeg +el",
    uid.JPEGLosslessSV1: "dcmcjpeg +e1",
    uid.JPEGLSLossless: "dcmcjpls +el",
    uid.JPEGLSNearLossless: "dcmcjpls +en +un",
}
# DCMTK knows these from 3.6.8 on. The decoder takes a classic code stream under their names too.
_HIGH_THROUGHPUT = (uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)


def encoded(image, syntax, path):
    if syntax in _CONVERTERS:
        program, *options = _CONVERTERS[syntax].split()
        path.with_suffix(".plain").write_bytes(written(image))
        subprocess.run([dcmtk(program), *options, path.with_suffix(".plain"), path], check=True)
    else:
        image.PixelData = encapsulate([saved(image.pixel_array, "JPEG2000", no_jp2=True)])
        path.write_bytes(written(image, syntax))
    return path


def association(node, *contexts, handlers=()):
    own = AE("PACS")
    for context in contexts or [(Verification,)]:
        own.add_requested_context(*context)
    return own.associate(
        "127.0.0.1", node.port, ae_title="DROPWEIGHTS", evt_handlers=list(handlers)
    )


def test_echoscu_works_under_the_right_ae_titles_only(node):
    def echo(calling, called):
        command = [dcmtk("echoscu"), "-aet", calling, "-aec", called, "127.0.0.1", str(node.port)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.returncode and done.stdout + done.stderr

    assert not echo("PACS", "DROPWEIGHTS")
    assert "Calling AE Title Not Recognized" in echo("STRANGER", "DROPWEIGHTS")
    assert "Called AE Title Not Recognized" in echo("PACS", "OTHER")
    assert node.count("rejections_total", reason="unknown_calling_ae") == 1


def test_every_syntax_that_is_decoded_is_stored_as_it_came_and_answered(
    node, pacs, spool, study, tmp_path
):
    assert len(SYNTAXES) == 16
    for number, syntax in enumerate(sorted(SYNTAXES), 1):
        (image,) = mr_series(study, 1, number)
        path = encoded(image, syntax, tmp_path / f"{number}.dcm")
        if syntax in _HIGH_THROUGHPUT:
            assert node.store([dcmread(path)]) == [0]
        else:
            profile = tmp_path / "profile"
            profile.write_text(
                f"[[TransferSyntaxes]]\n[S]\nTransferSyntax1 = {syntax}\n"
                f"[[PresentationContexts]]\n[C]\nPresentationContext1 = {image.SOPClassUID}\\S\n"
                "[[Profiles]]\n[P]\nPresentationContexts = C\n"
            )
            command = [dcmtk("storescu"), "-xf", profile, "P", "-aec", "DROPWEIGHTS"]
            subprocess.run([*command, "127.0.0.1", str(node.port), path], check=True, timeout=60)
        opened = Spool(spool)
        (kept,), _ = opened.images(opened.key(image.StudyInstanceUID, image.SeriesInstanceUID))
        assert dcmread(kept).file_meta.TransferSyntaxUID == syntax
        assert dcmread(kept).PixelData == dcmread(path).PixelData
    until(lambda: len(pacs.objects(image, "SR")) == len(SYNTAXES) or node.count("failed_series"))
    findings = [it for report in pacs.objects(image, "SR") for it in values(report, "Finding")]
    assert len(pacs.objects(image, "SR")) == len(SYNTAXES)
    assert set(findings) == {"disc"}


def test_a_lossless_syntax_is_preferred_and_only_storage_is_offered(node):
    link = association(
        node,
        (uid.CTImageStorage, [uid.JPEGBaseline8Bit, uid.MPEG2MPML, uid.ImplicitVRLittleEndian]),
        (uid.VideoEndoscopicImageStorage, [uid.MPEG2MPML]),
        ("1.3.12.2.1107.5.9.1", [uid.ExplicitVRLittleEndian]),
        (uid.MRImageStorage, ["1.2.3.4"]),
        (StudyRootQueryRetrieveInformationModelFind,),
    )
    chosen = [it.transfer_syntax[0] for it in link.accepted_contexts]
    link.release()
    assert chosen == [uid.ImplicitVRLittleEndian, uid.MPEG2MPML, uid.ExplicitVRLittleEndian]


def test_an_image_of_many_pdus_arrives_whole_and_one_without_a_series_is_refused(
    node, spool, study
):
    pixels = np.random.default_rng(0).integers(4096, size=(1, 1200, 1200), dtype=np.uint16)
    (large,) = mr_series(study, pixels=pixels, Modality="CT")
    assert node.store([*mr_series(study, 1, SeriesInstanceUID=""), large]) == [0xC000, 0]
    opened = Spool(spool)
    (kept,), _ = opened.images(opened.key(large.StudyInstanceUID, large.SeriesInstanceUID))
    assert dcmread(kept) == large


def conversation(node, image):
    """The PDUs that pynetdicom sends for one image."""
    sent = []
    note = evt.EVT_DATA_SENT, lambda event: sent.append(event.data)
    link = association(node, (image.SOPClassUID, uid.ExplicitVRLittleEndian), handlers=[note])
    link.send_c_store(image)
    link.release()
    return sent


def replay(node, data):
    with socket.create_connection(("127.0.0.1", node.port), 60) as peer, suppress(ConnectionError):
        peer.sendall(data)
        with suppress(OSError):
            peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read()
    return b""


def test_cut_and_garbled_conversations_store_no_part_and_stop_nothing(node, spool, study):
    request, command, data, _ = conversation(node, mr_series(study, 1, Modality="CT")[0])
    rng, stored = random.Random(0), node.count("objects_total", outcome="stored")
    whole = request + command + data
    assert replay(node, request + struct.pack(">BxI", 4, 2**32 - 1))[-10] == 7  # A-ABORT
    for _ in range(150):
        garbled = bytearray(whole[: rng.randrange(len(whole))])
        for _ in range(rng.randrange(3) if garbled else 0):
            garbled[rng.randrange(min(len(garbled), len(request + command)))] = rng.randrange(256)
        replay(node, garbled)
    assert node.count("objects_total", outcome="stored") == stored
    assert not any(it.stat().st_size for it in (spool / "incoming").iterdir())
    assert not node.logged("please report")
    assert node.store(mr_series(study, 1, Modality="CT")) == [0]


def test_associations_are_limited_and_silent_connections_take_no_place(node, study):
    request = conversation(node, mr_series(study, 1, Modality="CT")[0])[0]

    def reply(data):
        peer = peers.enter_context(socket.create_connection(("127.0.0.1", node.port), 60))
        peer.sendall(data)
        return data and peer.recv(1)

    with ExitStack() as peers:
        for _ in range(40):
            reply(b"")
        replies = [reply(request) for _ in range(MAX_ASSOCIATIONS + 1)]
        assert (replies[-3], replies[-1]) == (b"\2", b"\3")
    until(lambda: node.store(mr_series(study, 1, Modality="CT")) == [0])


def test_a_full_spool_refuses(server, tmp_path):
    flags = ["--server", server.address, "--output", tmp_path / "out", "--min-free-bytes", 2**60]
    with gateway(tmp_path / "spool", "--model", "shapes", *flags) as node:
        assert node.store(mr_series(1, 2)) == [0xA700] * 2
        assert node.count("objects_total", outcome="no_room") == 2
        assert node.count("room_bytes") == node.count("waiting_series") == 0


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_tls_both_ways_with_certificates_that_are_renewed(server, tmp_path):
    authority, stranger = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")

    def issue(path, by=authority):
        by.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        return path

    def context(side, by=authority):
        made = ssl.SSLContext(side)
        made.verify_mode = ssl.CERT_REQUIRED
        authority.configure_trust(made)
        if by:
            by.issue_cert("127.0.0.1").configure_cert(made)
        return made

    own, peer, images = issue(tmp_path / "own.pem"), issue(tmp_path / "peer.pem"), mr_series(1, 1)
    pacs = Pacs(context(ssl.PROTOCOL_TLS_SERVER, stranger))
    flags = ["--tls-cert", own, "--tls-key", own, "--tls-client-ca", ca, "--send", pacs.address]
    flags += ["--send-ca", ca, "--send-cert", own, "--send-key", own, "--server", server.address]
    with (
        gateway(tmp_path / "spool", "--model", "shapes", *flags) as node,
        socket.create_connection(("127.0.0.1", node.port)),  # It never starts its handshake.
    ):
        for tls in (None, *(context(ssl.PROTOCOL_TLS_CLIENT, by) for by in (None, stranger))):
            assert node.store(images, tls=tls) == [None]
        until(lambda: node.count("rejections_total", reason="tls") == 3)

        (tmp_path / "image.dcm").write_bytes(written(images[0]))
        command = [dcmtk("storescu"), "+tls", peer, peer, "-pw", "+cf", ca, "-aec", "DROPWEIGHTS"]
        with pacs:
            command += ["127.0.0.1", str(node.port), tmp_path / "image.dcm"]
            subprocess.run(command, check=True, timeout=60)
            until(lambda: node.logged("postponed"))
            assert not pacs.received
        pacs.tls = context(ssl.PROTOCOL_TLS_SERVER)
        with pacs:
            until(lambda: len(pacs.received) == 2)

        assert node.store(images, tls=context(ssl.PROTOCOL_TLS_CLIENT)) == [0]
        issue(own, stranger)
        assert node.store(images, tls=context(ssl.PROTOCOL_TLS_CLIENT)) == [None]
