import json
from base64 import b64decode
from importlib.metadata import version

import pytest
import yaml

from dropweights.server.settings import Settings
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


@pytest.fixture(scope="module")
def gpu():
    return render(models=OWN_MODELS, triton={"enabled": True})


def test_the_chart_is_clean_and_has_the_package_version():
    run("helm", "lint", "--strict", CHART)
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version(
        "dropweights"
    )


def test_only_the_front_end_reaches_triton(gpu):
    pods = {name: gpu.pod(name)["metadata"]["labels"] for name in ("frontend", "triton", "test")}
    pods["neighbour"] = {"app": "viewer"}
    open_ways = {
        (source, target, port)
        for source in pods
        for target in ("frontend", "triton")
        for port in (8000, 8001, 8002, 9464, 50051, 50052)
        if admitted(gpu, pods[source], pods[target], port)
    }
    assert open_ways == {
        ("frontend", "triton", 8001),
        ("test", "frontend", 50051),
        ("neighbour", "frontend", 50051),
    }


def test_empty_lists_of_peers_admit_only_the_test():
    objects = render(networkPolicy={"clients": [], "scrapers": []})
    frontend, test = (objects.pod(name)["metadata"]["labels"] for name in ("frontend", "test"))
    assert admitted(objects, test, frontend, 50051)
    assert not any(admitted(objects, {}, frontend, port) for port in (50051, 9464))


def test_each_selector_finds_one_thing(gpu):
    pods = [gpu.pod(name) for name in ("frontend", "triton", "test")]
    for service in gpu.of("Service"):
        selector = {"matchLabels": service["spec"]["selector"]}
        (pod,) = [it for it in pods if selects(selector, it["metadata"]["labels"])]
        names = {port["name"] for port in pod["spec"]["containers"][0]["ports"]}
        assert {port["targetPort"] for port in service["spec"]["ports"]} <= names
    for monitor in gpu.of("ServiceMonitor"):
        selector = monitor["spec"]["selector"]
        (found,) = [it for it in gpu.of("Service") if selects(selector, it["metadata"]["labels"])]
        assert "metrics" in [port["name"] for port in found["spec"]["ports"]]


@pytest.mark.parametrize(
    ("component", "name", "secret"),
    [("frontend", "DROPWEIGHTS_TRITON", "triton-server"), ("test", "SERVER", "-tls")],
)
def test_each_address_is_a_headless_service_named_by_its_certificate(
    gpu, tmp_path, component, name, secret
):
    host, port = variables(gpu.pod(component)["spec"]["containers"][0])[name].split(":")
    service = gpu.one("Service", host.removesuffix(".clinic.svc.cluster.local"))["spec"]
    assert (service["clusterIP"], service["ports"][0]["port"]) == ("None", int(port))
    for file, content in gpu.one("Secret", secret)["data"].items():
        (tmp_path / file).write_bytes(b64decode(content))
    run("openssl", "verify", "-CAfile=ca.crt", "-verify_hostname", host, "tls.crt", cwd=tmp_path)


def test_pods_are_confined(gpu):
    for name in ("frontend", "triton", "test"):
        pod = gpu.pod(name)["spec"]
        assert pod["enableServiceLinks"] is pod["automountServiceAccountToken"] is False
        assert pod["containers"][0]["securityContext"]["readOnlyRootFilesystem"]


def test_every_setting_is_one_that_the_server_has():
    schema = json.loads((CHART / "values.schema.json").read_text())
    settings = schema["properties"]["settings"]["properties"]
    objects = render(
        settings={name: it.get("enum", [2**24])[0] for name, it in settings.items()},
        models=OWN_MODELS,
        tls={"clientCASecret": "callers"},
        triton={"enabled": True},
    )
    found = variables(objects.pod("frontend")["spec"]["containers"][0])
    assert found.keys() <= {f"DROPWEIGHTS_{name.upper()}" for name in Settings.model_fields}
    assert found["DROPWEIGHTS_MAX_BYTES"] == "16777216"


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"demo": True, "models": OWN_MODELS}, "choose one"),
        ({"models": {"volume": OWN_MODELS["volume"]}}, "needs models.pins"),
        ({"image": {"repository": "registry.example:5000/dropweights:1"}}, "as image.tag"),
        ({"settings": {"insecure": True}}, "insecure"),
        ({"tritn": {"enabled": True}}, "tritn"),
        ({"frontend": {"resources": {"limits": {"cpu": None}}}}, "cpu"),
        ({"triton": {"autoscaling": {"enabled": True}}}, "metrics"),
        ({"triton": {"existingSecrets": {"server": "one"}}}, "client"),
    ],
)
def test_unsafe_or_misspelt_values_are_refused(values, complaint):
    with pytest.raises(RefusedError, match=complaint):
        render(**values)


def test_replicas_share_the_audit_key_and_the_state():
    def frontend(**values):
        objects = render(**values)
        pod = objects.pod("frontend")["spec"]
        return objects, variables(pod["containers"][0]), {it["name"]: it for it in pod["volumes"]}

    objects, found, volumes = frontend()
    secret = objects.one("Secret", volumes["audit"]["secret"]["secretName"])
    assert found["DROPWEIGHTS_AUDIT_KEY"] == "/secrets/audit/key"
    assert secret["data"].keys() == {"key"}
    assert secret["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}
    assert "emptyDir" in volumes["state"]

    claim = {"persistentVolumeClaim": {"claimName": "shared"}}
    models = {"volume": claim, "followPromotions": True}
    _, found, volumes = frontend(
        state={"volume": claim}, audit={"existingSecret": "own"}, models=models
    )
    assert volumes["state"] == {"name": "state", **claim}
    assert volumes["audit"]["secret"]["secretName"] == "own"
    assert "DROPWEIGHTS_PIN" not in found
    assert "DROPWEIGHTS_AUDIT_KEY" not in frontend(auth={"existingSecret": "tokens"})[1]
