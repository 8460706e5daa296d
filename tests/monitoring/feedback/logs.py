"""Made-up audit logs, and reports on them."""

import json
from itertools import count

from dropweights.monitoring.feedback.analysis import monitor
from dropweights.monitoring.identifiers import AuditKey
from tests.monitoring.site import SECRET

KEY = AuditKey(SECRET.encode())
LIMITS = {"certified": True, "alpha": 0.05, "delta": 0.05}
_numbers = count()


def line(patient, label="tumour", accept=True, month=1, day=1, **fields):
    number = f"{next(_numbers):032x}"
    return {
        "time": f"2027-{month:02}-{day:02}T12:00:00.000+00:00",
        "answer_id": number,
        "image_sha256": number * 2,
        "key_id": KEY.id,
        "patient_hash": KEY.hash("patient", str(patient)),
        "model": "brain",
        "version": 2,
        "release_sha256": "ab" * 32,
        "task": "classification",
        "label": label,
        "probabilities": {"tumour": 0.5, "normal": 0.5},
        "decision": "accept" if accept else "refer",
        "reasons": [] if accept else ["uncertain"],
        "limits": LIMITS,
    } | fields


def write_log(path, lines):
    path.write_text("".join(json.dumps(it) + "\n" for it in lines))
    return path


def report(folder, lines, labels, header="patient_id,label", key=KEY, **options):
    """`labels` are the CSV file's rows, as text."""
    (file := folder / "labels.csv").write_text("\n".join([header, *labels]), "utf-8")
    return monitor([write_log(folder / "audit.jsonl", lines)], file, key, **options)


def counts(found):
    return {(it.kind, it.of): (it.errors, it.cases) for it in found.versions[0].total.checks}
