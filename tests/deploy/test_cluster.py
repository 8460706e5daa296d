from base64 import b64decode, b64encode

import pytest

from tests.deploy.chart import OWN_MODELS, RefusedError, render, run
from tests.deploy.cluster import running

GPU = {"enabled": True}
QUEUE = {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "5"}}
EVERYTHING = {
    "release": "a-name-as-long-as-helm-allows-it-to-be.for-a-release",
    "models": OWN_MODELS,
    "imagePullSecrets": [{"name": "registry"}],
    "tls": {"existingSecret": "site", "clientCASecret": "callers"},
    "auth": {"existingSecret": "tokens"},
    "test": {"clientSecret": "tester", "address": "imaging.example:443"},
    "extraEnv": [{"name": "OTEL_SERVICE_NAME", "value": "dropweights"}],
    "service": {"type": "LoadBalancer", "port": 443, "httpPort": 8443},
    "frontend": {"autoscaling": {"enabled": False}, "nodeSelector": {"pool": "cpu"}},
    "triton": GPU
    | {
        "runtimeClassName": "nvidia",
        "existingSecrets": {"server": "one", "client": "other"},
        "autoscaling": {"enabled": True, "metrics": [{"type": "Pods", "pods": QUEUE}]},
    },
    "gateway": {
        "enabled": True,
        "model": "shapes",
        "send": "PACS@pacs.example:2762",
        "callingAEs": ["PACS"],
        "sendSecrets": {"ca": "pacs", "client": "pacs-client"},
        "clientSecret": "gateway",
        "peers": [{"ipBlock": {"cidr": "192.0.2.0/24"}}],
        "spool": {"storageClassName": "encrypted"},
        "service": {"type": "LoadBalancer"},
    },
    "networkPolicy": {"clients": [], "scrapers": [], "extraEgress": [{"ports": [{"port": 4317}]}]},
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running(tmp_path_factory.mktemp("cluster")) as found:
        yield found


@pytest.mark.parametrize(
    "values",
    [{}, {"triton": GPU, "models": OWN_MODELS}, {"triton": GPU, "demo": True}, EVERYTHING],
    ids=["default", "gpu", "gpu-demo", "everything"],
)
def test_the_api_server_takes_every_object_under_the_restricted_profile(cluster, values):
    objects = render(**values)
    assert cluster.apply(objects, "--dry-run=server").count("created") == len(objects)


@pytest.mark.parametrize(
    ("frontend", "complaint"),
    [
        ({"resources": {"limit": {}}}, "unknown field"),
        ({"resources": {"requests": {"cpu": 3}}}, "cpu limit"),
    ],
)
def test_the_api_server_would_notice_a_fault(cluster, frontend, complaint):
    with pytest.raises(RefusedError, match=complaint):
        cluster.apply([render(frontend=frontend).one("Deployment")], "--dry-run=server")


def test_the_restricted_profile_is_in_force(cluster):
    objects = render(podSecurityContext={"runAsUser": 0})
    with pytest.raises(RefusedError, match="PodSecurity"):
        cluster.apply([objects.one("Deployment")], "--dry-run=server")


def test_the_notes_say_what_keeps_outside_callers_out(cluster):
    values = {"service": {"type": "LoadBalancer"}, "image": {"repository": "site.example:5000/it"}}
    notes = cluster.upgrade("exposed", "--dry-run=server", **values)
    assert "Add an ipBlock" in notes
    assert "Set tls.extraNames" in notes
    values["networkPolicy"] = {"clients": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]}
    values["tls"] = {"extraNames": ["imaging.example"]}
    assert "outside the cluster" not in cluster.upgrade("exposed", "--dry-run=server", **values)


def test_upgrades_keep_what_callers_hold(cluster, tmp_path):
    def secrets():
        found = cluster.get("secrets")
        return {it["metadata"]["name"]: it["data"] for it in found if "helm" not in it["type"]}

    assert "No models are set" in cluster.upgrade("dropweights", triton=GPU)
    assert len(cluster.get("servicemonitors,prometheusrules")) == 3
    line = b64encode(b"pacs:added-by-the-operator\n").decode()
    cluster.kubectl("patch", "secret/dropweights-tokens", "-p", f'{{"data":{{"tokens":"{line}"}}}}')
    first = secrets()
    cluster.upgrade("dropweights", triton=GPU, demo=True)
    assert secrets() == first

    cluster.upgrade("dropweights", triton=GPU, tls={"extraNames": ["imaging.example"]})
    later = secrets()
    assert [name for name in first if first[name] != later[name]] == ["dropweights-tls"]
    (tmp_path / "ca").write_bytes(b64decode(first["dropweights-tls"]["ca.crt"]))
    (tmp_path / "new").write_bytes(b64decode(later["dropweights-tls"]["tls.crt"]))
    for name in ("imaging.example", "dropweights-pods.clinic.svc"):
        run("openssl", "verify", "-CAfile", "ca", "-verify_hostname", name, "new", cwd=tmp_path)
