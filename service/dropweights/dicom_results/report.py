"""The answer as a structured report, after TID 1500."""

import math
from collections.abc import Iterator, Sequence

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes

from dropweights.dicom_results import wording
from dropweights.dicom_results.identity import MANUFACTURER, REPORT_CLASS, Reference, derived_uid
from dropweights.dicom_results.result import Result, own_code
from dropweights.errors import printable
from dropweights.prediction import Uncertainty, Volume

_CONTAINS = sr.RelationshipTypeValues.CONTAINS
_DECISION, _REASON = own_code("decision", "Decision"), own_code("reason", "Reason for referral")
_DECISIONS = {
    "accept": own_code("accept", "Accepted"),
    "refer": own_code("refer", "Referred to a reader, no result"),
}
_PERCENT, _ML = sr.CodedConcept("%", "UCUM", "percent"), sr.CodedConcept("ml", "UCUM", "ml")
_PRESENCE = {True: codes.SCT.Present, False: sr.CodedConcept("2667000", "SCT", "Absent")}
_MEASURES = {
    "entropy": own_code("entropy", "Predictive entropy in nats"),
    "mutual_information_jackknife": own_code("mutual_info", "Mutual information in nats"),
    "aleatoric": own_code("aleatoric", "Aleatoric uncertainty"),
    "epistemic": own_code("epistemic", "Epistemic uncertainty"),
}


def structured_report(result: Result, mask: Dataset | None) -> Dataset:
    """`mask` is the SEG whose segments the volumes refer to."""
    answer, sources = result.answer, result.origin.instances()
    device = sr.DeviceObserverIdentifyingAttributes(
        derived_uid(answer.release), answer.model, MANUFACTURER, answer.model, answer.release
    )
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        codes.SCT.ImagingProcedure,
        [_whole_answer(result), *_findings(result), *(_segments(result, mask) if mask else ())],
        title=codes.DCM.ImagingMeasurementReport,
    )
    earlier = [_predecessor(it, sources[0]) for it in result.predecessors]
    made = sr.ComprehensiveSR(
        [*sources, *([mask] if mask else [])],
        content[0],
        is_complete=True,
        previous_versions=earlier or None,
        **result.naming("report"),
    )
    return result.in_study(made)


def _whole_answer(result: Result) -> sr.MeasurementsAndQualitativeEvaluations:
    answer = result.answer
    labelled = result.accepted and not (answer.findings or answer.segmentation)
    figures = [
        *([_certainty(answer.probabilities[answer.label])] if labelled else []),
        *_figure(own_code("score", "Uncertainty score"), answer.score),
        *_figure(own_code("novelty", "Novelty, unfamiliar above 1"), answer.novelty),
        *_uncertainty(answer.uncertainty),
    ]
    images = [
        sr.SourceImageForMeasurementGroup(it.SOPClassUID, it.SOPInstanceUID)
        for it in result.origin.instances()
    ]
    group = sr.MeasurementsAndQualitativeEvaluations(
        _tracking(result, "answer"),
        finding_type=result.code(answer.label) if labelled else None,
        algorithm_id=sr.AlgorithmIdentification(
            answer.model, str(answer.version), [f"release={answer.release}"]
        ),
        measurements=figures,
        qualitative_evaluations=_decision(answer.decision, answer.reasons),
        source_images=images,
    )
    texts = {
        codes.DCM.Conclusion: " ".join(
            [f"{wording.headline(answer).rstrip('.')}.", *wording.details(answer)]
        ),
        own_code("notice", "Notice"): wording.notice(answer),
        own_code("scope", "Scope"): result.scope(),
        own_code("certificate", "Certificate"): wording.certificate(answer),
    }
    # After the tracking identifiers, and before the figures, for viewers that keep the order.
    for at, (name, text) in enumerate(texts.items(), 2):
        group[0].ContentSequence.insert(at, sr.TextContentItem(name, printable(text), _CONTAINS))
    return group


def _findings(result: Result) -> Iterator[sr.MeasurementsAndQualitativeEvaluations]:
    """Only a finding that is accepted and present is coded as a Finding."""
    for name, it in wording.decided_findings(result.answer).items():
        presence = sr.QualitativeEvaluation(result.code(name), _PRESENCE[it.present])
        yield sr.MeasurementsAndQualitativeEvaluations(
            _tracking(result, f"finding {name}"),
            finding_type=result.code(name) if it.present else None,
            measurements=[
                _certainty(it.probability if it.present else 1 - it.probability),
                *_uncertainty(it.uncertainty),
            ],
            qualitative_evaluations=[presence],
        )


def _segments(
    result: Result, mask: Dataset
) -> Iterator[sr.VolumetricROIMeasurementsAndQualitativeEvaluations]:
    source = sr.SourceSeriesForSegmentation(mask.ReferencedSeriesSequence[0].SeriesInstanceUID)
    found = result.answer.segmentation
    for number, name in enumerate(result.classes[1:], 1):
        volume = (result.answer.volumes_ml or {}).get(name)
        yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            _tracking(result, f"segment {name}"),
            referenced_segment=sr.ReferencedSegment(
                mask.SOPClassUID, mask.SOPInstanceUID, number, source_series=source
            ),
            finding_type=result.code(name) if found and (found.mask == number).any() else None,
            measurements=list(_volume(volume)) if volume else None,
        )


def _volume(volume: Volume) -> Iterator[sr.Measurement]:
    yield from _figure(codes.SCT.Volume, volume.value, _ML)
    yield from _figure(own_code("volume_low", "Lower end of the interval"), volume.low, _ML)
    yield from _figure(own_code("volume_high", "Upper end of the interval"), volume.high, _ML)


def _decision(decision: str, reasons: Sequence[str]) -> list[sr.QualitativeEvaluation]:
    because = (own_code(it, wording.REASONS.get(it, it)) for it in reasons)
    first = sr.QualitativeEvaluation(_DECISION, _DECISIONS[decision])
    return [first, *(sr.QualitativeEvaluation(_REASON, it) for it in because)]


def _certainty(probability: float) -> sr.Measurement:
    return sr.Measurement(codes.DCM.CertaintyOfFinding, round(100 * probability, 2), _PERCENT)


def _uncertainty(measures: Uncertainty) -> Iterator[sr.Measurement]:
    for field, name in _MEASURES.items():
        yield from _figure(name, getattr(measures, field))


def _figure(
    name: sr.CodedConcept, value: float | None, unit: sr.CodedConcept = codes.UCUM.NoUnits
) -> Iterator[sr.Measurement]:
    if value is not None and math.isfinite(value):
        yield sr.Measurement(name, float(f"{value:.6g}"), unit)


def _tracking(result: Result, name: str) -> sr.TrackingIdentifier:
    return sr.TrackingIdentifier(result.report.sibling(name).instance, printable(name))


def _predecessor(report: Reference, source: Dataset) -> Dataset:
    earlier = Dataset()
    earlier.StudyInstanceUID, earlier.SeriesInstanceUID = source.StudyInstanceUID, report.series
    earlier.SOPClassUID, earlier.SOPInstanceUID = REPORT_CLASS, report.instance
    return earlier
