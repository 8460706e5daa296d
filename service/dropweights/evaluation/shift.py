"""The server's test for shift, run on the patients of an evaluation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dropweights.evaluation.scoring import Scored
from dropweights.imaging.header import scanner_name
from dropweights.uncertainty.shift import first_alarm


@dataclass(frozen=True)
class ScannerShift:
    """Of one scanner's `patients`, taken in a random order, the test fired `after` so many.

    A server would suspend the scanner only if the test is `decisive`. The ranks are means.
    """

    scanner: str
    patients: int
    decisive: bool
    after: int | None
    novelty_rank: float
    score_rank: float


def find_shifts(scored: Scored) -> Iterator[ScannerShift]:
    """Nothing without reference scores, or for whole series, whose scores have another scale."""
    if not scored.rankings or scored.manifest.certificate.per_series:
        return
    novelty, score = scored.decisions.novelty, scored.decisions.assessment.scores.max(axis=1)
    usable = scored.decisions.eligible & np.isfinite(novelty + score)
    scanners = np.array([it.scanner_hash if it else 0 for it in scored.observed.headers], np.uint64)
    for scanner in np.unique(scanners[usable]):
        cases = scored.observed.sample.cases.draw(usable & (scanners == scanner))
        ranking = scored.rankings.of(int(scanner))
        ranks = np.array(list(map(ranking.ranks, novelty[cases].tolist(), score[cases].tolist())))
        after, means = first_alarm(ranks, ranking.cases), ranks.mean(axis=0).tolist()
        name = scanner_name(int(scanner))
        yield ScannerShift(name, len(cases), ranking.decisive, after, means[0], means[1])
