"""What the audit log says of one answer. `feedback.log` reads it back."""

from typing import Any

from pydantic_core import to_json

from dropweights.engine.jobs import Job
from dropweights.imaging.header import scanner_name
from dropweights.monitoring.drift.observer import ranked
from dropweights.monitoring.feedback.log import Limits
from dropweights.monitoring.identifiers import AuditKey, Kind, patient_of, scanner_of
from dropweights.prediction import Prediction


def audit_line(time: str, job: Job, prediction: Prediction, key: AuditKey | None) -> bytes:
    request, served, summary = job.request, job.served, prediction.certificate
    manifest = served.release.manifest
    certificate = manifest.for_series().certificate if summary.per_series else manifest.certificate
    record: dict[str, Any] = {
        "time": time,
        "answer_id": prediction.answer_id,
        "caller": job.call.caller,
        "method": job.call.method,
        "request_id": request.request_id,
        "image_sha256": job.image_sha256,
        "frame": request.frame,
        "scanner": scanner_name(scanner_of(job)),
        **(_hashes(job, prediction, key) if key else {}),
        "model": served.name,
        "version": served.number,
        "release_sha256": served.checksum,
        "task": prediction.task,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "uncertainty": prediction.uncertainty,
        "score": prediction.score,
        "threshold": certificate.threshold,
        "novelty": prediction.novelty,
        "decision": prediction.decision,
        "reasons": prediction.reasons,
        "failed_rule": prediction.failed_rule,
        "limits": {name: it for name in Limits.__struct_fields__ if (it := getattr(summary, name))},
    }
    if findings := prediction.findings:
        record["accepted_findings"] = [k for k, it in findings.items() if it.decision == "accept"]
    if prediction.slices:
        record["slices"] = len(prediction.slices)
        record["slice_answers"] = [(it.label, it.decision) for it in prediction.slices]
    if found := ranked(job, prediction):
        record |= {"reference_cases": found[0].cases, "decisive": found[0].decisive}
        record["ranks"] = found[1]
    # In ASCII, no character of a caller's can end the line or steer a terminal.
    return to_json(record, ensure_ascii=True, inf_nan_mode="null") + b"\n"


def _hashes(job: Job, prediction: Prediction, key: AuditKey) -> dict[str, str]:
    known: dict[Kind, str | None] = {"patient": patient_of(job)}
    if header := job.input.header:
        known |= {"study": header.study_uid, "series": header.series_uid}
        known["instance"] = header.instance_uid if prediction.series is None else None
    hashes = {f"{kind}_hash": key.hash(kind, value) for kind, value in known.items() if value}
    return {"key_id": key.id} | hashes
