"""The gateway's part of the chart and of compose.yaml."""

import json
import os
import re
import shutil
import ssl
from base64 import b64decode

import pytest
import trustme
import yaml

from dropweights.gateway.settings import GatewaySettings
from tests.deploy.chart import (
    CHART,
    OWN_MODELS,
    RefusedError,
    admitted,
    render,
    run,
    selects,
    variables,
)
from tests.deploy.image import described
from tests.deploy.node import Pod, fetch
from tests.docs.pages import examples, read
from tests.gateway.nodes import Pacs, store, until
from tests.gateway.studies import mr_series
from tests.requirements import ROOT

PAGE = "docs/gateway.md"
GATEWAY = {
    "enabled": True,
    "model": "shapes",
    "send": "https://pacs.example/dicom-web",
    "callingAEs": ["PACS", "ROUTER"],
    "peers": [{"podSelector": {"matchLabels": {"app": "pacs"}}}],
}


def test_the_rendered_gateway_answers_through_the_front_end(rendered, frontend, tmp_path):
    objects = render(models=OWN_MODELS, gateway=GATEWAY | {"settings": {"settle": 0.1}})
    for ending in ("dropweights-tls", "tokens"):  # As an upgrade keeps them.
        objects.one("Secret", ending)["data"] = rendered.one("Secret", ending)["data"]
    (claim := tmp_path / "claim").mkdir()
    pod, tls = Pod(objects, "gateway", tmp_path / "pod", claim), ssl.create_default_context()
    authority = objects.one("Secret", "gateway-tls")["data"]["ca.crt"]
    tls.load_verify_locations(cadata=b64decode(authority).decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with (
        Pacs() as pacs,
        pod.serving(DROPWEIGHTS_SERVER=frontend.address, DROPWEIGHTS_SEND=pacs.address),
    ):
        assert pod.passes("livenessProbe")
        assert store(pod.port("dicom"), mr_series(1, 1)) == [None]
        assert store(pod.port("dicom"), mr_series(1, 1), "ROUTER", tls=tls) == [0]
        until(lambda: len(pacs.received) == 2)
        metrics = fetch(f"http://127.0.0.1:{pod.port('metrics')}/metrics").decode()
    assert list(claim.glob("gateway/series/*/images/*.dcm"))

    (group,) = objects.one("PrometheusRule", "gateway")["spec"]["groups"]
    (endpoint,) = objects.one("ServiceMonitor", "gateway")["spec"]["endpoints"]
    for rule in group["rules"]:
        for name, job in re.findall(r'(\w+){job="(.+?)"', rule["expr"]):
            assert job == endpoint["relabelings"][0]["replacement"]
            assert name == "up" or f"\n{name}" in metrics


def test_only_its_peers_reach_it_and_it_reaches_only_them_and_the_front_end():
    objects = render(gateway=GATEWAY, networkPolicy={"clients": []})
    own, front = (objects.pod(name)["metadata"]["labels"] for name in ("gateway", "frontend"))
    assert admitted(objects, {"app": "pacs"}, own, 11112)
    assert admitted(objects, own, {"app": "pacs"}, 4242)
    assert admitted(objects, own, front, 50051)
    assert not admitted(objects, {"app": "viewer"}, own, 11112)
    assert not admitted(objects, {"app": "pacs"}, own, 9464)
    assert not admitted(objects, own, {"app": "viewer"}, 4242)
    selector = objects.one("ServiceMonitor", "gateway")["spec"]["selector"]
    (found,) = [it for it in objects.of("Service") if selects(selector, it["metadata"]["labels"])]
    assert [port["name"] for port in found["spec"]["ports"]] == ["metrics"]


def test_every_setting_is_one_that_the_gateway_has():
    schema = json.loads((CHART / "values.schema.json").read_text())["properties"]["gateway"]
    samples = {"string": "AI", "boolean": True}
    named = schema["properties"]["settings"]["properties"]
    values = GATEWAY | {
        "settings": {name: samples.get(it.get("type"), 2**30) for name, it in named.items()},
        "sendSecrets": {"ca": "one", "client": "two", "token": "three"},
        "tls": {"existingSecret": "own", "clientCASecret": "senders"},
        "clientSecret": "gateway",
    }
    found = variables(render(gateway=values).pod("gateway")["spec"]["containers"][0])
    assert found.keys() <= {f"DROPWEIGHTS_{name.upper()}" for name in GatewaySettings.model_fields}
    assert found["DROPWEIGHTS_MIN_FREE_BYTES"] == "1073741824"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"callingAEs": []}, "callingAEs"),
        ({"peers": []}, "must admit the PACS"),
        ({"send": "PACS@pacs.example:104"}, "without TLS"),
        ({"tls": {"enabled": False}}, "without TLS"),
    ],
)
def test_unsafe_values_are_refused(values, complaint):
    with pytest.raises(RefusedError, match=complaint):
        render(gateway=GATEWAY | values)


def test_each_alert_fires_when_it_should_and_is_explained():
    cases = ROOT / "tests" / "deploy" / "gateway-alerts.yaml"
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    (group,) = yaml.safe_load((CHART / "files" / "gateway-alerts.yaml").read_text())["groups"]
    for rule in group["rules"]:
        assert f'alertname="{rule["alert"]}"' in cases.read_text()
        assert f"| `{rule['alert']}` |" in read(PAGE)


@examples(PAGE, values="callingAEs")
def test_the_manuals_values(values):
    objects = render(**yaml.safe_load(values))
    claim = objects.one("PersistentVolumeClaim")
    assert claim["spec"]["resources"]["requests"]["storage"] == "200Gi"
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert objects.one("Service", "gateway")["spec"]["type"] == "LoadBalancer"


@examples(PAGE, settings="DROPWEIGHTS_MODEL")
def test_compose_gives_it_valid_settings_and_a_volume(settings, tmp_path, monkeypatch):
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    (tmp_path / "gateway.env").write_text(settings)
    command = ["--env-file", os.devnull, "--profile", "gateway", "config", "--format=json"]
    service = json.loads(run("docker-compose", *command, cwd=tmp_path, env={}))["services"][
        "gateway"
    ]
    own = trustme.CA().issue_cert("localhost")
    own.cert_chain_pems[0].write_to_path(tmp_path / "ca.crt")
    own.private_key_pem.write_to_path(tmp_path / "tls.key")
    for name, text in (described().variables | service["environment"]).items():
        if name.startswith("DROPWEIGHTS_"):
            monkeypatch.setenv(name, text.replace("/credentials", str(tmp_path)))
    found = GatewaySettings()
    assert [(it["host_ip"], it["target"]) for it in service["ports"]] == [("127.0.0.1", found.port)]
    assert str(found.spool.parent) in [it["target"] for it in service["volumes"]]
