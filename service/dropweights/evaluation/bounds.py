"""Whether a certificate's limits held on new data."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import stats

from dropweights.evaluation.intervals import Estimate, share
from dropweights.evaluation.scoring import Question, Scored
from dropweights.policy.risks import risks_of
from dropweights.release.manifest import Certificate
from dropweights.uncertainty.measures import Flags, Floats

Kind = Literal["selective", "miss", "sensitivity", "set", "volume"]
Status = Literal["confirmed", "within", "above", "broken", "untested"]

LEVEL = 0.05


@dataclass(frozen=True)
class Check:
    """`errors` in `cases`, one image per group, against the certified `limit`.

    An error is a wrong accepted answer (`selective`), or a case of the class `of` that was accepted
    and missed (`miss`), not given its label (`sensitivity`) or left out of its `set`, or
    whose true `volume` lay outside its interval.

    The rate is `within` or `above` the limit; it is `confirmed` or `broken` when a one-sided exact
    test at 5% rules chance out. `p_value` is the chance of this many errors or more at the limit,
    and `upper` the rate's one-sided 95% bound. `per_image` counts every eligible image. Where
    there is an `adjusted_p_value`, it is what must be at most 5% for `broken`.
    """

    kind: Kind
    of: str | None
    status: Status
    limit: float
    cases: int
    errors: int
    per_image: Estimate
    rate: float = np.nan
    upper: float = np.nan
    p_value: float = np.nan
    adjusted_p_value: float = np.nan

    @property
    def conformal(self) -> bool:
        """Whether the limit holds on average over calibrations, and not at the confidence."""
        return self.kind in ("set", "volume")


def check_certificate(scored: Scored) -> list[Check]:
    """Test each limit on its own, but the prediction sets or volume intervals together.

    A sound release has those right at their limit, so each class would add a chance of an alarm.
    """
    checks = list(check_among(scored, np.ones(len(scored.examples), np.bool_)))
    conformal = [check for check in checks if check.conformal]
    return [check for check in checks if not check.conformal] + adjusted(conformal)


def check_among(scored: Scored, images: Flags) -> Iterator[Check]:
    """Each certified limit, on the cases that calibration would draw from these `images`."""
    for question in scored.questions:
        counted = images & scored.decisions.eligible & question.outcomes.known
        yield from _of_risks(scored, question, counted)
        yield from _of_classes(scored, question, counted)


def adjusted(checks: Sequence[Check]) -> list[Check]:
    """The checks as one family, in which the chance of any false `broken` is at most 5%."""
    return [
        replace(
            check,
            adjusted_p_value=p,
            status="above" if check.status == "broken" and p > LEVEL else check.status,
        )
        for check, p in zip(checks, holm([it.p_value for it in checks]).tolist(), strict=True)
    ]


def holm(p_values: Sequence[float]) -> Floats:
    """Holm's (1979) adjustment, which holds under any dependence. A NaN is not a test."""
    result = np.array(p_values, np.float64)
    order = np.argsort(result)[: np.isfinite(result).sum()]
    result[order] = np.maximum.accumulate(result[order] * np.arange(len(order), 0, -1)).clip(0, 1)
    return result


def _of_risks(scored: Scored, question: Question, counted: Flags) -> Iterator[Check]:
    certificate, outcomes = scored.manifest.certificate, question.outcomes
    accepted, cases = question.accepted, scored.observed.sample.cases
    # The target's default caps are no part of a certificate that was made before they existed.
    certified = {(risk.kind, risk.of) for risk in certificate.risks} | {("selective", None)}
    for risk in risks_of(certificate.target, question.finding, outcomes, cases, counted):
        if (risk.kind, risk.of) in certified:
            rows = counted & (outcomes.present[str(risk.of)] if risk.kind == "miss" else accepted)
            per_image = share((accepted & risk.loss)[rows], scored.groups[rows])
            yield _judge(risk.kind, risk.of, risk.limit, *risk.count(accepted), per_image)


def _of_classes(scored: Scored, question: Question, counted: Flags) -> Iterator[Check]:
    """Sensitivities and sets count every case of a class, and intervals every case at all."""
    certificate, outcomes = scored.manifest.certificate, question.outcomes

    def check(kind: Kind, name: str, level: float, loss: Flags) -> Check:
        rows = counted if kind == "volume" else counted & outcomes.present[name]
        drawn, limit = scored.observed.sample.cases.draw(rows), round(1 - level, 12)
        null = None if kind == "sensitivity" else _errors_of_sets(certificate, name, len(drawn))
        per_image = share(loss[rows], scored.groups[rows])
        return _judge(kind, name, limit, int(loss[drawn].sum()), len(drawn), per_image, null)

    for name, p in outcomes.probabilities.items():
        if name in certificate.operating_points:
            wanted = certificate.target.sensitivity[name]
            yield check("sensitivity", name, wanted, ~outcomes.gives[name])
        if (floor := certificate.set_thresholds.get(name)) is not None:
            yield check("set", name, certificate.target.set_level, p < floor)
    for name, covered in outcomes.covered.items():
        yield check("volume", name, certificate.target.set_level, ~covered)


def _errors_of_sets(certificate: Certificate, name: str, cases: int) -> Any:
    """The distribution of how many new cases a sound conformal set or interval leaves out.

    Its level holds on average over calibrations, and one calibration's own rate is a Beta variable
    (Vovk 2012). Only a capped class's number of cases is recorded; others get the widest spread.
    """
    rate = 1 - certificate.target.set_level
    recorded = [it.cases or 0 for it in certificate.risks if (it.kind, it.of) == ("miss", name)]
    if name in certificate.volume_factors:
        recorded = [certificate.cases]
    calibrated = max([math.ceil(1 / rate - 1e-9) - 1, *recorded])
    rank = math.floor((calibrated + 1) * rate + 1e-9)
    return stats.betabinom(cases, rank, calibrated + 1 - rank)


def _judge(
    kind: Kind,
    of: str | None,
    limit: float,
    errors: int,
    cases: int,
    per_image: Estimate,
    null: Any = None,
) -> Check:
    """`null` is the distribution of the errors if the limit just holds; by default binomial."""
    if not cases:
        return Check(kind, of, "untested", limit, 0, 0, per_image)
    p_value = float(null.sf(errors - 1) if null else stats.binom.sf(errors - 1, cases, limit))
    status: Status
    if errors / cases > limit:
        status = "broken" if p_value <= LEVEL else "above"
    else:
        status = "confirmed" if stats.binom.cdf(errors, cases, limit) <= LEVEL else "within"
    upper = float(stats.beta.isf(LEVEL, errors + 1, cases - errors)) if errors < cases else 1.0
    return Check(kind, of, status, limit, cases, errors, per_image, errors / cases, upper, p_value)
