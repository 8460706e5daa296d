"""Certifying a 2D classifier's answers for whole series. Its slice certificate stays as it is."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dropweights.backends.embedded import EmbeddedBackend
from dropweights.calibration.build import keep_certified
from dropweights.calibration.collection import Observed
from dropweights.calibration.series_rows import any_slice_among, observe_series, rolled_up
from dropweights.calibration.site_data import check_enough, choose_tuning, refuse_overlap
from dropweights.datasets.examples import Example
from dropweights.policy.decision import Policy
from dropweights.policy.fitting import fit, judge
from dropweights.policy.series import series_policy
from dropweights.release.binding import bind
from dropweights.release.manifest import Certificate, RollUp, SeriesCalibration
from dropweights.release.store import EXPLICIT_GRAPH, Reference, Release, Seen
from dropweights.release.writer import Contents, check_may_follow, write_release
from dropweights.tasks.base import Outcomes
from dropweights.uncertainty.measures import Indices

_FAMILIAR_SERIES = 0.95


def certify_series(
    release: Release,
    examples: Sequence[Example],
    repository: Path,
    request: Certificate,
    if_uncertified: str | None,
) -> Release:
    """Choose the roll-up on the series that tune, and certify it on the others."""
    series = SeriesCalibration(certificate=request.model_copy(update={"per_series": True}))
    draft = release.manifest.model_copy(
        update={"version": release.manifest.version + 1, "series": series}
    )
    policy, seen = series_policy(Policy(draft, release.novelty())), release.seen()
    check_enough(examples, policy.manifest)
    check_may_follow(repository, draft)
    graphs = bind(release.graph(EXPLICIT_GRAPH), release.masks())
    backend = EmbeddedBackend(graphs.bound)

    observed = observe_series(backend.run, policy, sorted(examples, key=lambda it: it.path)).whole()
    trained = any_slice_among(observed, seen.trained).tolist()
    refuse_overlap(observed.examples, trained, "have a slice that was seen in training")
    tunes = choose_tuning(observed.examples, observed["hashes"], seen.trained, policy.manifest)
    rule = choose_roll_up(policy, observed.take(tunes))
    observed = rolled_up(observed, policy.task, rule)
    fitted = fit(policy, observed.take(tunes).sample, observed.take(~tunes).sample).manifest
    series = SeriesCalibration(
        roll_up=rule, temperature=fitted.temperature, certificate=fitted.certificate
    )
    if if_uncertified:
        keep_certified(fitted, repository, if_uncertified)

    calibrated = np.unique(np.concatenate([seen.calibrated, *observed["slice_hashes"]]))
    reference = release.reference() or Reference(np.zeros(0), np.zeros(0), np.zeros(0, np.uint64))
    contents = Contents(graphs, backend, policy.novelty, Seen(seen.trained, calibrated), reference)
    return write_release(repository, draft.model_copy(update={"series": series}), contents)


def choose_roll_up(policy: Policy, tuning: Observed) -> RollUp:
    """The one with the best Brier score, and with limits that most of these series keep."""

    def judged(rule: RollUp) -> tuple[Indices, list[Outcomes]]:
        sample = rolled_up(tuning, policy.task, rule).sample
        decisions, outcomes = judge(policy, sample)
        return sample.cases.draw(decisions.eligible & np.isfinite(decisions.novelty)), outcomes

    def brier_score(rule: RollUp) -> float:
        cases, outcomes = judged(rule)
        return sum(
            float((each.known * (p - each.present[name]) ** 2)[cases].sum())
            for each in outcomes
            for name, p in each.probabilities.items()
        )

    best = min(policy.task.roll_ups(), key=brier_score)
    if not (novelties := [it.novelty for it in tuning["slices"][judged(best)[0]]]):
        return best
    usual = np.quantile([it.max() for it in novelties], _FAMILIAR_SERIES, method="lower")
    shortest = min(map(len, novelties))
    limits = {"novelty_limit": max(1.0, float(usual)), "fewest_slices": (shortest + 1) // 2}
    return best.model_copy(update=limits)
