import json
import os
import shutil
import sysconfig
from pathlib import Path

import pytest

from dropweights import Client
from tests.deploy.chart import run
from tests.deploy.image import described
from tests.requirements import ROOT
from tests.serving import serving


@pytest.fixture(scope="module")
def services():
    command = ["--env-file", os.devnull, "config", "--format=json"]
    return json.loads(run("docker-compose", *command, cwd=ROOT, env={}))["services"]


def test_ports_are_on_loopback_and_only_the_front_end_reaches_triton(services):
    assert {port["host_ip"] for it in services.values() for port in it.get("ports", [])} == {
        "127.0.0.1"
    }
    assert "ports" not in services["triton"]
    near = services["triton"]["networks"].keys()
    sharing = {name for name, it in services.items() if near & it.get("networks", {}).keys()}
    assert sharing == {"dropweights", "triton"}


def test_every_mounted_file_exists_and_prometheus_takes_its_own(services, tmp_path):
    for name, service in services.items():
        for mount in (it for it in service["volumes"] if it["type"] == "bind"):
            assert Path(mount["source"]).exists()
            if name == "prometheus":
                shutil.copy(mount["source"], tmp_path / Path(mount["target"]).name)
    assert "rules found" in run("promtool", "check", "config", tmp_path / "prometheus.yml")


def test_credentials_are_made_once_and_start_the_server(services, repository, tmp_path):
    def local(text):
        for volume in ("/credentials", "/password", "/var/tmp"):
            text = text.replace(volume, f"{tmp_path}{volume}")
        return text

    def make():
        maker = services["credentials"]
        run(*maker["entrypoint"], *map(local, maker["command"]))
        return {path: path.read_text() for path in tmp_path.glob("*/*")}

    (folder := tmp_path / "credentials").mkdir()
    (tmp_path / "password").mkdir()
    made = make()
    assert make() == made
    password = services["grafana"]["environment"]["GF_SECURITY_ADMIN_PASSWORD__FILE"]
    assert len(made[Path(local(password))].strip()) == 32

    found = described().variables | services["dropweights"]["environment"]
    found = {name: local(text) for name, text in found.items() if name.startswith("DROPWEIGHTS_")}
    del found["DROPWEIGHTS_TRITON"]
    published = [it["target"] for it in services["dropweights"]["ports"]]
    assert int(found.pop("DROPWEIGHTS_HTTP_PORT")) in published
    with (
        serving("--host", "127.0.0.1", "--repository", repository, env=found) as server,
        Client(server.address, ca=folder / "ca.crt", token=made[folder / "token"]) as client,
    ):
        assert [model.name for model in client.models()] == ["shapes"]


@pytest.mark.parametrize("runtime", ["runc", "nvidia"])
def test_triton_loads_what_is_staged_for_its_runtime(services, repository, tmp_path, runtime):
    stage, triton = services["stage"], services["triton"]
    (script,) = (
        it.replace("$$", "$").replace("/var/tmp", str(tmp_path)) for it in stage["command"]
    )
    found = os.environ | stage["environment"] | {"RUNTIME": runtime}
    found["PATH"] = f"{sysconfig.get_path('scripts')}:{os.defpath}"
    run(*stage["entrypoint"], script, env=found | {"DROPWEIGHTS_REPOSITORY": str(repository)})
    config = (tmp_path / "models" / "shapes" / "config.pbtxt").read_text()
    assert ("KIND_GPU" in config) == (runtime == "nvidia")
    (volume,) = triton["volumes"]
    assert volume["source"] == stage["volumes"][-1]["source"]
    assert f"--model-repository={volume['target']}/models" in triton["command"]
