"""How each destination's answers are read. test_orthanc.py has a real STOW-RS service."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest
from pydicom import uid
from pynetdicom import build_context

from dropweights.errors import UnavailableError
from dropweights.gateway.destinations import RefusedError, connect
from dropweights.gateway.settings import GatewaySettings
from tests.dicom_results.answers import ACCEPTED, objects
from tests.gateway.nodes import Pacs, free_port
from tests.gateway.studies import mr_series
from tests.imaging.encodings import item


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("result") / "report.dcm"
    objects(ACCEPTED, mr_series(1))["report"].save_as(path)
    return path


def outcome(path, **given):
    settings = GatewaySettings(model="shapes", spool="spool", **given)
    try:
        with connect(settings) as send:
            send(path)
    except (RefusedError, UnavailableError) as error:
        return type(error)
    return None


@pytest.mark.parametrize(
    ("status", "expected"),
    [(0xB000, None), (0x0111, None), (0xA701, UnavailableError), (0xC000, RefusedError)],
)
def test_c_store_statuses(pacs, report, status, expected):
    pacs.status = lambda dataset: status
    assert outcome(report, send=pacs.address) is expected


def test_a_pacs_that_is_down_has_only_implicit_vr_or_takes_no_reports(report):
    pacs = Pacs()
    assert outcome(report, send=pacs.address) is UnavailableError
    for kind, expected in ((uid.ComprehensiveSRStorage, None), (uid.MRImageStorage, RefusedError)):
        pacs.start([build_context(kind, uid.ImplicitVRLittleEndian)])
        found = outcome(report, send=pacs.address)
        pacs.stop()
        assert found is expected
    assert len(pacs.received) == 1


def test_a_folder_that_cannot_be_written_is_waited_for(report):
    assert outcome(report, output=report / "results") is UnavailableError


STORED = item(ReferencedSOPSequence=[item(ReferencedSOPInstanceUID="1.2")]).to_json_dict()


def failed(reason):
    return item(FailedSOPSequence=[item(FailureReason=reason)]).to_json_dict()


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (200, STORED, None),
        (200, "<html>Please log in</html>", UnavailableError),
        (202, failed(0xC122), RefusedError),
        (202, failed(0xA700), UnavailableError),
        (307, STORED, UnavailableError),
        (401, "", UnavailableError),
        (409, failed(0xC000), RefusedError),
        (409, failed(0x0111), None),
        (409, failed(0xA700), UnavailableError),
        (415, "", RefusedError),
        (503, "", UnavailableError),
    ],
)
def test_stow_rs_answers(report, tmp_path, monkeypatch, status, body, expected):
    seen = []

    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            sent = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((self.path, self.headers["Authorization"], report.read_bytes() in sent))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            kind = "text/html" if isinstance(body, str) else "application/dicom+json; charset=utf-8"
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

        def log_message(self, *_):
            pass

    (token := tmp_path / "token").write_text("abc\n")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with HTTPServer(("127.0.0.1", 0), Service) as service:
        Thread(target=service.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{service.server_port}/dicom-web/"
        try:
            assert outcome(report, send=url, send_token_file=token) is expected
        finally:
            service.shutdown()
    assert seen == [("/dicom-web/studies", "Bearer abc", True)]
