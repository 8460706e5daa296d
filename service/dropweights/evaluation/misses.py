"""How often each class is missed, whether or not the certificate caps it."""

from dataclasses import dataclass

from scipy import stats

from dropweights.evaluation.bounds import LEVEL
from dropweights.evaluation.intervals import Estimate, share
from dropweights.evaluation.scoring import Question, Scored
from dropweights.release.manifest import DEFAULT_MISS_CAP


@dataclass(frozen=True)
class Misses:
    """Shares of a class's images: `not_found` by the model, and `missed`, that is also accepted.

    `errors` of its `cases`, one eligible image per group, were missed. It is `mostly_missed` if
    half or more of its images or of its cases were, and `beyond_chance` if the cases are enough to
    prove it worse than the default cap.
    """

    not_found: Estimate
    missed: Estimate
    cases: int
    errors: int
    mostly_missed: bool
    beyond_chance: bool


def count_misses(scored: Scored) -> dict[str, Misses]:
    return {
        name: _of_class(scored, question, name)
        for question in scored.questions
        for name in question.outcomes.present
    }


def _of_class(scored: Scored, question: Question, name: str) -> Misses:
    rows, not_found = question.outcomes.present[name], ~question.outcomes.gives[name]
    slipped, groups = not_found & question.accepted, scored.groups[rows]
    drawn = scored.observed.sample.cases.draw(rows & scored.decisions.eligible)
    missed, cases, errors = share(slipped[rows], groups), len(drawn), int(slipped[drawn].sum())
    mostly = missed.value >= 0.5 or 2 * errors >= cases > 0
    proven = mostly and stats.binom.sf(errors - 1, cases, DEFAULT_MISS_CAP) <= LEVEL
    return Misses(share(not_found[rows], groups), missed, cases, errors, mostly, bool(proven))
