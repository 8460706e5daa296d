"""HTTP beside gRPC, on one real server."""

import base64
import json
import shutil
import socket
import ssl
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPSConnection
from io import BytesIO
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from PIL import Image

from dropweights import Client, DropweightsError
from dropweights.backends.embedded import EmbeddedBackend
from tests.cells import draw_cells
from tests.docs.pages import examples
from tests.imaging.encodings import dicom, picture, saved
from tests.requirements import need_program
from tests.server.rig import Authority, embedded
from tests.serving import cli, serving
from tests.triton.real import until

PREDICT = "/v1/models/shapes:predict"
LIMIT = 200_000


def ask(server, path, body=None, context=None, **headers):
    address = server.http_address
    connection = HTTPSConnection(address, context=context) if context else HTTPConnection(address)
    try:
        connection.request("GET" if body is None else "POST", path, body, headers)
        response = connection.getresponse()
        return response.status, json.loads(response.read())
    finally:
        connection.close()


def connect(server):
    host, port = server.http_address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


@pytest.fixture(scope="module")
def both(repository, cells_repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("http")
    for source in (repository, cells_repository):
        shutil.copytree(source, folder / "models", dirs_exist_ok=True)
    flags = "--repository", folder / "models", "--audit-log", folder / "audit", "--max-bytes", LIMIT
    with serving(*flags, "--http-port", 0) as server, Client(server.address, retries=0) as client:
        server.audit, server.client = folder / "audit", client
        yield server


def test_the_answer_is_that_of_grpc_and_the_cli(both, images, repository):
    status, answer = ask(both, f"{PREDICT}?samples=true&request_id=a%0Ab", images[0].read_bytes())
    remote = both.client.predict("shapes", images[0], samples=True)
    assert (status, answer["request_id"]) == (200, "a\nb")
    assert (answer["probabilities"], answer["samples"]) == (remote.probabilities, remote.samples)
    printed = cli("predict", "--model", repository / "shapes", "--json", "--samples", images[0])
    line = json.loads(printed.stdout)
    assert set(answer) - {"request_id", "answer_id"} == set(line) - {"file", "answer_id"}
    assert answer["certificate"] == line["certificate"]

    lines = [json.loads(it) for it in both.audit.read_text().splitlines()[-2:]]
    assert [it["method"] for it in lines] == ["HttpPredict", "Predict"]
    assert lines[0]["image_sha256"] == lines[1]["image_sha256"]
    assert lines[0]["caller"]["address"].startswith("127.0.0.1:")
    count = "dropweights_request_duration_seconds_count"
    assert both.metric(count, model="shapes", method="HttpPredict", status="OK") >= 1


def test_a_segmentation_has_its_mask_and_maps(both):
    data = saved(np.asarray(draw_cells(np.random.default_rng(0), 70, 90)[0]), "PNG")
    found = ask(both, "/v1/models/cells:predict?maps=epistemic,aleatoric", data)[1]["segmentation"]
    expected = both.client.predict("cells", data, maps=["epistemic"]).segmentation

    def read(text):
        return np.asarray(Image.open(BytesIO(base64.b64decode(text))))

    np.testing.assert_array_equal(read(found["mask"]), expected.mask)
    epistemic, _ = found["maps"]
    values = read(epistemic["planes"][0]) * epistemic["scale"]
    np.testing.assert_allclose(values, expected.maps["epistemic"], atol=1e-6)


@pytest.mark.parametrize(
    ("model", "data", "options", "status"),
    [
        ("shapes", b"not an image", {}, 400),
        ("shapes", b"", {}, 400),
        ("shapes", bytes(LIMIT + 1), {}, 413),
        ("shapes", dicom(picture()), {"frame": 3}, 400),
        ("shapes", dicom(picture()), {"version": 9}, 404),
        ("cells", dicom(picture()), {"samples": True}, 400),
        ("other", dicom(picture()), {}, 404),
    ],
    ids=range(7),
)
def test_refusals_are_those_of_grpc(both, model, data, options, status):
    query = "&".join(f"{name}={value}" for name, value in options.items())
    with pytest.raises(DropweightsError) as caught:
        both.client.predict(model, data, **options)
    error = caught.value
    expected = {"status": error.status, "reason": error.reason, "error": str(error)}
    assert ask(both, f"/v1/models/{model}:predict?{query}", data) == (status, expected)


def test_what_only_http_can_get_wrong(both, images):
    data = images[0].read_bytes()
    assert "Extra inputs" in ask(both, f"{PREDICT}?frames=1", data)[1]["error"]
    assert ask(both, PREDICT)[0] == 405
    assert ask(both, PREDICT, data, Origin="https://elsewhere.invalid")[0] == 403
    assert ask(both, PREDICT, data, **{"Content-Encoding": "gzip"})[0] == 400
    assert ask(both, PREDICT, data, **{"Content-Type": "multipart/form-data"})[0] == 400
    assert ask(both, PREDICT, iter([bytes(LIMIT), b"!"]))[0] == 413
    with connect(both) as raw:
        raw.sendall(b"POST /Jane\x01Doe HTTP/1.1\r\nJane Doe\r\n\r\n")
        assert b" 400 " in raw.recv(100)
    assert "Jane" not in both.log_path.read_text()
    assert ask(both, "/v1/ready") == (200, {"ready": True})
    assert [it["name"] for it in ask(both, "/v1/models")[1]["models"]] == ["cells", "shapes"]


def test_a_file_past_the_limit_is_refused_before_it_is_sent(both):
    for length, first_line in ((10**10, b"HTTP/1.1 413"), (10, b"HTTP/1.1 100")):
        with connect(both) as raw:
            head = f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\nExpect: 100-continue\r\n"
            raw.sendall(f"{head}Content-Length: {length}\r\n\r\n".encode())
            assert raw.recv(100).startswith(first_line)


def test_a_full_server_refuses_both_and_stalled_uploads_stop_neither(
    repository, images, monkeypatch
):
    data, go, run = images[0].read_bytes(), Event(), EmbeddedBackend.run
    with (
        embedded(repository=repository, http_port=0, max_pending=2, stall_timeout=3) as server,
        Client(server.address, retries=0) as client,
        ThreadPoolExecutor(2) as pool,
    ):
        monkeypatch.setattr(EmbeddedBackend, "run", lambda *it: go.wait() and run(*it))
        held = [pool.submit(ask, server, PREDICT, data) for _ in range(2)]
        try:
            until(lambda: server.metric("dropweights_pending_requests") == 2)
            with pytest.raises(DropweightsError) as caught:
                client.predict("shapes", data)
            status, refused = ask(server, PREDICT, data)
        finally:
            go.set()
        assert (status, refused["reason"]) == (429, caught.value.reason)
        assert [it.result()[0] for it in held] == [200, 200]

        with connect(server) as raw:
            raw.sendall(
                f"POST {PREDICT} HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\n1".encode()
            )
            assert ask(server, PREDICT, data)[0] == 200
            assert raw.recv(100).startswith(b"HTTP/1.1 504")


def test_it_needs_grpcs_credentials_and_follows_their_files(repository, images, tmp_path):
    site, other, data = Authority(tmp_path / "a"), Authority(tmp_path / "b"), images[0].read_bytes()
    (tmp_path / "tokens").write_text("pacs:s3cret")
    files, token = site.server_settings(), {"Authorization": "Bearer s3cret"}
    guards = files | {"token_file": tmp_path / "tokens", "audit_log": str(tmp_path / "audit")}

    def caller(trusted, signer=None):
        context = ssl.create_default_context(cafile=trusted.ca)
        if signer:
            context.load_cert_chain(*signer.issue("pacs.example").values())
        return context

    def answered(context):
        try:
            return ask(server, PREDICT, data, context, **token)[0] == 200
        except OSError:
            return False

    old, new = caller(site, site), caller(other, other)
    with embedded(repository=repository, http_port=0, **guards) as server:
        assert not any(map(answered, (None, caller(site), caller(site, other))))
        assert {ask(server, it, None, old)[0] for it in ("/v1/models", "/", "/other")} == {401}
        assert answered(old)
        who = json.loads((tmp_path / "audit").read_text())["caller"]
        assert (who["certificate"], who["token"]) == ("pacs.example", "pacs")

        for name, path in other.server_settings().items():
            shutil.copy(path, files[name])
        until(lambda: answered(new))
        old.load_verify_locations(other.ca)
        assert not answered(old)


def test_schemathesis_finds_no_fault_and_answers_fit_the_description(both, images, tmp_path):
    import schemathesis

    url = f"http://{both.http_address}"
    schema = schemathesis.openapi.from_url(f"{url}/openapi.json")
    operation = schema["/v1/models/{model}:predict"]["POST"]
    for model in ("shapes", "cells"):
        body = {"body": images[0].read_bytes(), "media_type": "application/octet-stream"}
        response = operation.Case(path_parameters={"model": model}, **body).call()
        assert response.status_code == 200
        operation.validate_response(response)

    (tmp_path / "schemathesis.toml").write_text('[parameters]\nmodel = "shapes"')
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"]
    command += ["--checks", checks, "--max-examples", "60", "--seed", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stdout


@examples("docs/http.md", script="curl --data-binary")
def test_the_pages_example(script, tmp_path):
    need_program("curl")
    start, call = script.splitlines()
    (tmp_path / "scan.dcm").write_bytes(dicom(picture(), Modality="CT"))
    with serving(*start.replace("8080", "0").split()[2:]) as server:
        call = call.replace("127.0.0.1:8080", server.http_address) + " --noproxy '*' --silent"
        for line in (call, call.replace("--data-binary @", "--form file=@")):
            answer = json.loads(subprocess.check_output(["bash", "-c", line], cwd=tmp_path))
            assert "wrong_modality" in answer["reasons"]
        page = subprocess.check_output(["curl", "--noproxy", "*", "-s", server.http_address])
        assert b"POST /v1/models/{model}:predict" in page
