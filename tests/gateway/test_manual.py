"""The examples of docs/gateway.md, on free loopback ports."""

import shlex
import shutil
import ssl
import subprocess

import trustme
from pydicom import dcmread

from dropweights.dicom_results.identity import IMPLEMENTATION_UID
from tests.docs.pages import examples, read
from tests.docs.reader import Reader
from tests.gateway.nodes import Pacs, dcmtk, gateway, until
from tests.gateway.studies import mr_series, saved

PAGE = "docs/gateway.md"


def flags(block):
    return shlex.split(block.replace("\\\n", "").replace("0.0.0.0", "127.0.0.1"))[2:]


@examples(PAGE, start="--output results", send="storescu", failures="gateway-failures")
def test_the_first_example(start, send, failures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(mr_series(1), tmp_path / "study" / "series")
    with gateway("spool", *flags(start)) as node:
        program, *words = shlex.split(send.replace("11112", str(node.port)))
        subprocess.run([dcmtk(program), *words], check=True, timeout=60)
        until(lambda: node.logged("delivered"))
        assert "No series has failed" in Reader(None).shell(failures)
    assert sorted(dcmread(it).Modality for it in tmp_path.glob("results/*")) == ["OT", "SR"]
    assert node.process.returncode == 0


@examples(PAGE, block="--send-ca")
def test_a_sites_gateway(block, repository, tmp_path):
    shutil.copytree(repository / "shapes", tmp_path / "releases" / "brain-mri")
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    own = authority.issue_cert("127.0.0.1")
    own.cert_chain_pems[0].write_to_path(tmp_path / "gateway.crt")
    own.private_key_pem.write_to_path(tmp_path / "gateway.key")
    client, server = map(ssl.SSLContext, (ssl.PROTOCOL_TLS_CLIENT, ssl.PROTOCOL_TLS_SERVER))
    for context in (client, server):
        authority.configure_trust(context)
        own.configure_cert(context)
        context.verify_mode = ssl.CERT_REQUIRED
    with Pacs(server) as pacs:
        given = flags(block.replace("PACS@pacs.example:2762", pacs.address))
        with gateway("spool", *given, cwd=tmp_path) as node:
            assert node.store(mr_series(1, 1), tls=client) == [0]
            until(lambda: len(pacs.received) == 2)


def test_the_conformance_statement_has_the_implementations_uid():
    assert IMPLEMENTATION_UID in read(PAGE)
