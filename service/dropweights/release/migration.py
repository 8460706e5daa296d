"""Manifests of earlier formats, read as the current one. The files themselves never change."""

from typing import Any

from dropweights.imaging.eligibility import Eligibility


def migrate(stored: dict[str, Any], graph_checksum: str) -> dict[str, Any]:
    """`stored` is the parsed `manifest.json`, and `graph_checksum` that of `model.onnx`."""
    if stored.get("format_version") != 1:
        return stored
    fields = dict(stored)
    task = {"kind": fields["task"]}
    if segmenting := fields.pop("segmenting"):
        task |= segmenting | {"dice": "pooled"}

    eligibility = Eligibility.only_modalities(fields.pop("modalities"))
    certificate, risks = fields["certificate"], []
    if certificate["threshold"] is not None:
        target = certificate["target"]
        counts = {"cases": certificate["accepted"], "errors": certificate["errors"]}
        risks = [{"kind": "selective", "limit": target["alpha"], **counts}]
        risks += [{"kind": "miss", "of": k, "limit": cap} for k, cap in target["miss_caps"].items()]
    return fields | {
        "format_version": 2,
        "task": task,
        "eligibility": eligibility,
        "weights": graph_checksum,
        "certificate": certificate | {"risks": risks},
    }
