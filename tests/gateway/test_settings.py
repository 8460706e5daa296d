import pytest

from dropweights.errors import InputError
from dropweights.gateway.settings import GatewaySettings
from dropweights.validation import validating
from tests.docs.pages import read

USUAL = {"model": "shapes", "spool": "spool", "send": "PACS@127.0.0.1:104"}


def settings(**given):
    with validating("a setting"):
        return GatewaySettings(**USUAL | given)


def test_the_defaults_are_private_and_audited():
    found = settings()
    assert (found.host, found.metrics_port, found.allow_demonstration) == ("127.0.0.1", None, False)
    assert found.audit_target == "spool/audit.jsonl"


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"host": "0.0.0.0", "insecure": True}, "--calling-ae"),
        ({"host": "0.0.0.0", "calling_ae": "PACS"}, "--tls-cert"),
        ({"calling_ae": "PACS,"}, "AE title"),
        ({"ae_title": "SEVENTEEN_LETTERS"}, "AE title"),
        ({"send": "PACS@pacs.example:104"}, "unencrypted"),
        ({"send": "http://pacs.example/dicom-web"}, "unencrypted"),
        ({"send": "https://me:secret@pacs.example:443"}, "without a password"),
        ({"send": "pacs.example:104"}, "AE@HOST:PORT"),
        ({"send": "PACS@127.0.0.1:70000"}, "AE@HOST:PORT"),
        ({"send": None}, "either --send or --output"),
        ({"output": "results"}, "either --send or --output"),
        ({"send": None, "output": "spool/results"}, "outside the spool"),
        ({"tls_cert": "absent.pem"}, "both or neither"),
        ({"send_ca": "absent.pem"}, "cannot read"),
        ({"token_file": "token"}, "need --server"),
    ],
)
def test_unsafe_or_unclear_settings_are_refused(given, complaint):
    with pytest.raises(InputError, match=complaint) as refusal:
        settings(**given)
    assert "secret" not in str(refusal.value)


def test_destinations_are_understood():
    assert settings(send="MY PACS@[::1]:4242").peer == ("MY PACS", "::1", 4242)
    assert settings(send="PACS@pacs.example:104", insecure=True).peer.host == "pacs.example"
    assert settings(send="https://pacs.example/dicom-web").peer is None


def test_every_flag_is_a_setting_and_is_documented():
    from inspect import signature

    from dropweights.cli.gateway import gateway

    for name in list(signature(gateway).parameters)[1:]:
        assert name in GatewaySettings.model_fields
        assert f"`--{name.replace('_', '-')}" in read("docs/gateway.md")
