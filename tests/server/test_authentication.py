import json
import shutil
import socket
from contextlib import suppress
from queue import SimpleQueue

import grpc
import pytest
from pydantic import ValidationError

from dropweights import Client
from dropweights.cli.connection import connect
from dropweights.credentials import read_tls, read_tokens
from dropweights.errors import CredentialsError, InputError, UnavailableError
from dropweights.server.settings import Settings
from tests.server.rig import Authority, embedded, under_load
from tests.serving import cli, serving
from tests.triton.real import until

METHODS = [
    "/dropweights.v1.InferenceService/Predict",
    "/dropweights.v1.InferenceService/PredictStream",
    "/dropweights.v1.InferenceService/PredictBatch",
    "/dropweights.v1.InferenceService/ListModels",
    "/grpc.health.v1.Health/Check",
    "/grpc.health.v1.Health/Watch",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
    "/Jane.Doe/Unknown",
]
TLS = {"tls_cert": "c", "tls_key": "k"}


@pytest.fixture
def site(tmp_path):
    return Authority(tmp_path / "site")


@pytest.fixture
def tokens(tmp_path):
    (tmp_path / "tokens").write_text("pacs:s3cret-one\ns3cret-two\n")
    return tmp_path / "tokens"


def statuses(client):
    """What each method says to a call that never sends its message."""
    found, outbox = set(), SimpleQueue()
    with client:
        for method in METHODS:
            call = client.link.channel.stream_stream(method)
            found.add(call(iter(outbox.get, None), 30, client.link.metadata).code().name)
            outbox.put(None)
    return found


def answers(address, **credentials):
    client = Client(address, retries=0, **credentials)
    with client, suppress(CredentialsError, UnavailableError):
        return client.models()
    return None


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "0", "192.0.2.1", "scanner.invalid"])
@pytest.mark.parametrize("guards", [{}, TLS, {"token_file": "t"}])
def test_off_loopback_needs_encryption_and_authentication(host, guards):
    with pytest.raises(ValidationError, match="--insecure"):
        Settings(host=host, **guards)
    for enough in ({"insecure": True}, TLS | {"token_file": "t"}, TLS | {"tls_client_ca": "a"}):
        assert Settings(host=host, **enough).audit_target == "-"


def test_localhost_counts_only_while_it_resolves_to_loopback(monkeypatch):
    for host in ("localhost", "127.0.0.2", "::1"):
        assert Settings(host=host).audit_target is None
    found = [(0, 0, 0, "", (address, 0)) for address in ("127.0.0.1", "192.0.2.1")]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: found)
    with pytest.raises(ValidationError, match="--insecure"):
        Settings(host="localhost")


def test_a_token_never_leaves_the_machine_in_plaintext(monkeypatch):
    monkeypatch.delattr(grpc, "insecure_channel")
    with pytest.raises(InputError, match="needs TLS") as caught:
        Client("scanner.invalid:50051", token="s3cret")
    assert "s3cret" not in str(caught.value)


def test_every_method_refuses_bad_credentials_unread(repository, site, tokens, tmp_path, images):
    settings = site.server_settings() | {"token_file": tokens, "audit_log": tmp_path / "audit"}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    ours, theirs = site.issue("pacs.example"), Authority(tmp_path / "other").issue("pacs.example")
    with serving("--repository", repository, *flags) as server:
        for bad in ({}, {"ca": site.ca}, {"ca": site.ca, **theirs}):
            assert statuses(Client(server.address, token="s3cret-one", **bad)) == {"UNAVAILABLE"}
        for token in (None, "s3cret-on", "pacs:s3cret-one", "pacs"):
            client = Client(server.address, ca=site.ca, token=token, **ours)
            assert statuses(client) == {"UNAUTHENTICATED"}
        count = "dropweights_request_duration_seconds_count"
        assert server.metric(count, status="UNAUTHENTICATED") == 4 * len(METHODS)

        (tmp_path / "mine").write_text("pacs:s3cret-one\n")
        options = ["--ca", site.ca, "--cert", ours["cert"], "--key", ours["key"]]
        options += ["--token-file", tmp_path / "mine", "--server", server.address]
        assert cli("predict", "--model", "shapes", *options, images[0]).returncode == 0
        said = (tmp_path / "audit").read_text()
        caller = json.loads(said)["caller"]
        assert (caller["token"], caller["certificate"]) == ("pacs", "pacs.example")
        said += server.log_path.read_text() + server.metrics_text()
        assert not [word for word in ("s3cret", "PRIVATE", "Jane") if word in said]


def test_certificates_and_their_authority_rotate_under_load(
    repository, site, tmp_path, images, caplog
):
    settings, successor = site.server_settings(), Authority(tmp_path / "successor")
    before = {"ca": shutil.copy(site.ca, tmp_path / "before.pem"), **site.issue("a.example")}
    after = {"ca": successor.ca, **successor.issue("b.example")}
    (tmp_path / "both.pem").write_text(site.ca.read_text() + successor.ca.read_text())
    fresh = successor.server_settings() | {"tls_client_ca": tmp_path / "both.pem"}
    with embedded(repository=repository, max_connection_age=0.3, **settings) as server:
        with (
            Client(server.address, retries=0, **before | {"ca": tmp_path / "both.pem"}) as client,
            under_load(client, images) as progress,
        ):
            shutil.copy(fresh["tls_cert"], settings["tls_cert"])
            until(lambda: "keeping the old certificates" in caplog.text)
            assert answers(server.address, **before)
            for name, path in settings.items():
                shutil.copy(fresh[name], path)
            until(lambda: answers(server.address, **after))
            progress()
        shutil.copy(successor.ca, settings["tls_client_ca"])
        until(lambda: not answers(server.address, **before | {"ca": successor.ca}))
        assert answers(server.address, **after)


def test_tokens_are_revoked_even_for_an_open_stream(repository, tokens, images):
    with (
        embedded(repository=repository, token_file=tokens) as server,
        Client(server.address, token="s3cret-two") as client,
    ):
        stream = client.predict_many("shapes", images * 10)
        assert next(stream).version == 1
        tokens.write_text("s3cret-three")
        until(lambda: answers(server.address, token="s3cret-three"))
        with pytest.raises(CredentialsError):
            list(stream)
        tokens.unlink()
        until(lambda: not answers(server.address, token="s3cret-three"))


def test_token_files_as_people_save_them(tokens):
    tokens.write_bytes("\ufeff# ours\r\n\r\n Röntgen 2 : a:b= \r\nplain".encode())
    assert read_tokens(tokens) == {"a:b=": "Röntgen 2", "plain": "line 4"}
    with pytest.raises(InputError, match="several"):
        connect("127.0.0.1:1", token_file=tokens)
    for content, words in (("\n", "no token"), ("pacs:", "line 1"), ("a\ns3cret two", "line 2")):
        tokens.write_text(content)
        with pytest.raises(InputError, match=words) as caught:
            read_tokens(tokens)
        assert "s3cret" not in str(caught.value)


def test_faulty_certificates_are_named(site, tmp_path):
    one, other = site.issue("a.example"), site.issue("b.example")
    for files, words in (
        ((None, one["cert"], other["key"]), "not a certificate and its key"),
        ((None, one["cert"], None), "both or neither"),
        ((one["key"], None, None), "no certificate"),
        ((tmp_path / "gone", None, None), "cannot read"),
    ):
        with pytest.raises(InputError, match=words):
            read_tls(*files)


def test_a_failed_handshake_says_what_to_change(repository, site, server, tmp_path):
    def advice(address, **credentials):
        client = Client(address, retries=0, **credentials)
        with client, pytest.raises(UnavailableError) as caught:
            client.models()
        return str(caught.value)

    assert "does not use TLS" in advice(server.address, ca=site.ca)
    with embedded(repository=repository, **site.server_settings("another.invalid")) as guarded:
        assert "give its CA" in advice(guarded.address)
        assert "a name that its certificate holds" in advice(guarded.address, ca=site.ca)
    with embedded(repository=repository, **site.server_settings()) as guarded:
        assert "not signed by" in advice(guarded.address, ca=Authority(tmp_path / "other").ca)
