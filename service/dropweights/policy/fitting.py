"""Fitting a policy to labelled cases: temperature, operating points, sets and thresholds."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from dropweights.imaging.header import Header
from dropweights.policy.decision import Decisions, Policy
from dropweights.policy.risks import population, risks_of, shortfall
from dropweights.release.manifest import Acceptance, CertifiedRisk, OperatingPoint, Target
from dropweights.tasks.base import Arrays, Outcomes, any_wrong
from dropweights.uncertainty import risk_control
from dropweights.uncertainty.cases import Cases
from dropweights.uncertainty.measures import Flags, Floats


@dataclass(frozen=True)
class Sample:
    """Labelled images as the graph saw them: the arrays of a task's `infer` and `truth`."""

    arrays: Arrays
    headers: list[Header | None]
    cases: Cases


def judge(policy: Policy, sample: Sample) -> tuple[Decisions, list[Outcomes]]:
    """What the policy decides, and how each question's answers compare with the truth."""
    decisions = policy.decide(sample.arrays, sample.headers)
    return decisions, policy.task.outcomes(sample.arrays, decisions.assessment)


def fit(draft: Policy, tuning: Sample, certifying: Sample) -> Policy:
    """Answer the request in the draft's certificate, which holds nothing else yet.

    The temperature and the thresholds to try are chosen on `tuning`. Everything that is
    guaranteed is counted on `certifying`, which is of other groups. An ineligible image is
    outside the population, and counts in neither.
    """
    target = draft.manifest.certificate.target
    rows = tuning.cases.draw(judge(draft, tuning)[0].eligible)
    temperature = draft.task.temperature({k: it[rows] for k, it in tuning.arrays.items()})
    policy = Policy(draft.manifest.model_copy(update={"temperature": temperature}), draft.novelty)

    decisions, outcomes = judge(policy, certifying)
    cases, eligible = certifying.cases, decisions.eligible
    points, floors = {}, {}
    for each in outcomes:
        for name, p in each.probabilities.items():
            if point := _operating_point(name, each, cases, eligible, target):
                points[name] = point
            if policy.task.has_sets:
                members = p[cases.draw(each.present[name] & eligible)]
                floors[name] = risk_control.set_threshold(members, target.set_level)
    rows = cases.draw(eligible)
    factors = policy.task.volume_factors({k: it[rows] for k, it in certifying.arrays.items()})
    policy = _with(policy, operating_points=points, set_thresholds=floors, volume_factors=factors)

    tuned, tuning_outcomes = judge(policy, tuning)
    decisions, outcomes = judge(policy, certifying)
    found, risks = {}, []
    for index, (finding, each) in enumerate(zip(policy.task.findings, outcomes, strict=True)):
        limits = risks_of(target, finding, each, cases, eligible)
        scores, unscreened = decisions.ranking[:, index], target.sensitivity.keys() - points.keys()
        if lacking := unscreened & each.present.keys():
            why = f"too few patients have {min(lacking)} to certify its sensitivity"
            found[finding] = Acceptance(shortfall=why, cases=len(limits[0].cases))
        else:
            alike = population(target, tuning_outcomes[index], tuning.cases, tuned.eligible)
            found[finding] = _acceptance(tuned.ranking[alike, index], scores, limits, target)
        if (threshold := found[finding].threshold) is not None:
            risks += [_record(risk, scores <= threshold) for risk in limits]

    whole = found.pop(None, None)
    policy = _with(policy, **dict(whole or {}), findings=found, risks=tuple(risks))
    accepted = judge(policy, certifying)[0].accepted
    slipped = accepted & any_wrong(outcomes)
    if not whole:
        drawn, (finding, first) = cases.draw(eligible), next(iter(found.items()))
        why = f"no finding could be certified; for {finding}, {first.shortfall}"
        policy = _with(
            policy,
            shortfall=None if policy.manifest.certificate.certified else why,
            cases=len(drawn),
            accepted=int(accepted[drawn].sum()),
            errors=int(slipped[drawn].sum()),
        )
    why_not = policy.manifest.certificate.shortfall
    if why_not and (rules := Counter(filter(None, decisions.failed_rules))):
        why_not += (
            f". Another {rules.total()} images did not count, since they fail the eligibility "
            f"rule{'s' * (len(rules) > 1)} {', '.join(sorted(rules))}"
        )
    return _with(
        policy,
        shortfall=why_not,
        images=int(eligible.sum()),
        images_accepted=int(accepted.sum()),
        image_errors=int(slipped.sum()),
    )


def _acceptance(
    tuning_scores: Floats, scores: Floats, risks: list[risk_control.Risk], target: Target
) -> Acceptance:
    """One question's threshold. Its selective risk is the first of `risks`."""
    selective, *caps = risks
    count = len(selective.cases)
    grid = risk_control.threshold_grid(
        tuning_scores, count, target.alpha, target.delta, target.max_coverage
    )
    threshold = risk_control.certify(scores, grid, risks, target.delta)
    accepted = np.isfinite(scores) if threshold is None else scores <= threshold
    # A model that never gives a class can keep that class's cap by referring at random.
    never = [str(cap.of) for cap in caps if not (accepted & ~cap.loss)[cap.cases].any()]
    faults = [f"no case of {' or '.join(never)} was accepted with the right answer"] * bool(never)
    if threshold is None:
        faults.append(shortfall(risks, scores <= (grid[0] if grid.size else -np.inf), target))
    if faults:
        total = f"{count} cases in all"
        if barred := int(np.isinf(scores[selective.cases]).sum()):
            total += f", {barred} of them unfamiliar or otherwise referred at any threshold"
        return Acceptance(shortfall=f"{'; '.join(faults)} ({total})", cases=count)
    errors, passed = selective.count(accepted)
    return Acceptance(threshold=threshold, cases=count, accepted=passed, errors=errors)


def _operating_point(
    name: str, outcomes: Outcomes, cases: Cases, eligible: Flags, target: Target
) -> OperatingPoint | None:
    """None if the class is not screened for, or has too few cases."""
    if name not in target.sensitivity:
        return None
    p, present = outcomes.probabilities[name], outcomes.present[name]
    counted = outcomes.known & eligible
    positives, negatives = p[cases.draw(counted & present)], p[cases.draw(counted & ~present)]
    wanted = target.sensitivity[name]
    threshold = risk_control.sensitivity_threshold(positives, wanted, target.delta)
    if threshold is None or not negatives.size:
        return None
    alarms = int((negatives >= threshold).sum())
    cleared = negatives.size - alarms
    sensitivity, specificity = float((positives >= threshold).mean()), cleared / negatives.size
    prevalence = target.prevalence.get(name, float(present[cases.draw(counted)].mean()))
    found, passed = sensitivity * prevalence, specificity * (1 - prevalence)
    flagged = found + (1 - specificity) * (1 - prevalence)
    return OperatingPoint(
        threshold=threshold,
        positives=positives.size,
        negatives=negatives.size,
        sensitivity=sensitivity,
        specificity=specificity,
        specificity_interval=(  # Clopper–Pearson, at 95%.
            betaincinv(cleared, alarms + 1, 0.025) if cleared else 0,
            betaincinv(cleared + 1, alarms, 0.975) if alarms else 1,
        ),
        prevalence=prevalence,
        ppv=found / flagged if flagged else None,
        npv=passed / (1 - flagged) if flagged < 1 else None,
    )


def _record(risk: risk_control.Risk, accepted: Flags) -> CertifiedRisk:
    errors, cases = risk.count(accepted)
    return CertifiedRisk(kind=risk.kind, of=risk.of, limit=risk.limit, cases=cases, errors=errors)


def _with(policy: Policy, **fields: Any) -> Policy:
    certificate = policy.manifest.certificate.model_copy(update=fields)
    return Policy(policy.manifest.model_copy(update={"certificate": certificate}), policy.novelty)
