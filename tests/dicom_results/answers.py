"""Made-up answers, and their objects as a reader gets them."""

import subprocess
from dataclasses import replace
from io import BytesIO

import numpy as np
from pydicom import dcmread

from dropweights.certificate import CertificateSummary
from dropweights.dicom_results.objects import result_objects
from dropweights.imaging.series.search import one_series
from dropweights.prediction import Finding, Prediction, Segmentation, Uncertainty, Volume
from tests.imaging.encodings import written
from tests.requirements import need_program

UNSURE = Uncertainty(0.4, 0.3, 0.1, 0.11, 0.2, 0.05)
ACCEPTED = Prediction(
    model="brain",
    version=3,
    release="ab" * 32,
    label="glioma",
    probabilities={"glioma": 0.875, "no_tumor": 0.125},
    prediction_set=["glioma"],
    uncertainty=UNSURE,
    decision="accept",
    reasons=[],
    novelty=0.5,
    score=0.4,
    standard_deviation={},
    standard_error={},
    certificate=CertificateSummary(True, 0.1, 0.05, 170, "site", False, miss_caps={"glioma": 0.2}),
)


def referred(answer, reason="uncertain"):
    return replace(answer, decision="refer", reasons=[reason])


def segmented(mask, epistemic=None):
    if epistemic is None:
        epistemic = np.random.default_rng(0).uniform(0, 0.5, mask.shape).astype(np.float32)
    return replace(
        ACCEPTED,
        task="segmentation",
        label="anterior",
        probabilities={"background": 0.8, "anterior": 0.1, "posterior": 0.1},
        prediction_set=None,
        segmentation=Segmentation(mask, {"epistemic": epistemic}, 0.1),
        volumes_ml={"anterior": Volume(1.75, 1.5, 2.0), "posterior": Volume(1.25, None, None)},
    )


def with_findings(**states):
    """Each finding is True, False, or None for one that is referred."""
    findings = {
        name: Finding(0.5, True, UNSURE, "refer", ["uncertain"])
        if state is None
        else Finding(0.9 if state else 0.2, state, UNSURE, "accept", [])
        for name, state in states.items()
    }
    label = "|".join(name for name, it in findings.items() if it.present) or "No Finding"
    probabilities = {name: it.probability for name, it in findings.items()}
    answer = replace(ACCEPTED, findings=findings, label=label, probabilities=probabilities)
    return referred(answer) if None in states.values() else answer


def objects(answer, sources, codes=None, predecessors=()):
    """By role. `sources` are data sets, or a series."""
    series = one_series(list(map(written, sources)) if isinstance(sources, list) else sources)
    made = result_objects(answer, series, codes or {}, predecessors)
    return {it.role: dcmread(BytesIO(it.content)) for it in made}


def dciodvfy_errors(dataset, folder):
    dataset.save_as(path := folder / "checked.dcm", enforce_file_format=True)
    done = subprocess.run([need_program("dciodvfy"), path], capture_output=True, timeout=60)
    lines = done.stderr.decode(errors="replace").splitlines()
    assert {"ComprehensiveSR", "Segmentation", "SCImage"} & set(lines), lines
    return [line for line in lines if "Error" in line]
