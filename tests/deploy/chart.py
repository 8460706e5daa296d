"""Rendering the chart, and finding things in what comes out."""

import json
import os
import subprocess

import yaml

from tests.requirements import ROOT, need_program

CHART = ROOT / "helm" / "dropweights"
OPERATOR = "monitoring.coreos.com/v1"
OWN_MODELS = {"volume": {"persistentVolumeClaim": {"claimName": "releases"}}, "pins": {"shapes": 1}}


class RefusedError(Exception):
    """A program failed. The message is what it printed."""


def run(program, *arguments, **options):
    """Return what the program printed. It never sees the user's own cluster."""
    options.setdefault("env", os.environ | {"KUBECONFIG": os.devnull})
    command = [need_program(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    if done.returncode:
        raise RefusedError(done.stdout + done.stderr)
    return done.stdout


class Objects(list):
    """Kubernetes objects."""

    def of(self, kind):
        return [item for item in self if item["kind"] == kind]

    def one(self, kind, ending=""):
        (found,) = [item for item in self.of(kind) if item["metadata"]["name"].endswith(ending)]
        return found

    def pod(self, component):
        """The labels and spec of a component's pods."""
        if component == "test":
            return self.one("Pod")
        return self.one("Deployment", component)["spec"]["template"]


def render(release="dropweights", **values):
    flags = ["--namespace", "clinic", "--api-versions", OPERATOR, "--values", "-"]
    text = run("helm", "template", release, CHART, *flags, input=json.dumps(values))
    return Objects(filter(None, yaml.safe_load_all(text)))


def variables(container):
    return {item["name"]: item["value"] for item in container.get("env", [])}


def selects(selector, labels):
    return selector.get("matchLabels", {}).items() <= labels.items()


def admitted(objects, source, target, port):
    """Whether the network policies let one pod of the namespace reach another."""
    for way, side, own, other in (
        ("ingress", "from", target, source),
        ("egress", "to", source, target),
    ):
        policies = [it["spec"] for it in objects.of("NetworkPolicy")]
        policies = [it for it in policies if selects(it["podSelector"], own)]
        if policies and not any(
            not rule.get(side)
            or any(selects(it["podSelector"], other) for it in rule[side] if "podSelector" in it)
            for policy in policies
            for rule in policy.get(way, [])
            if "ports" not in rule or port in [it["port"] for it in rule["ports"]]
        ):
            return False
    return True
