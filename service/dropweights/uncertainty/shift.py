"""A sequential test, without labels, of whether new cases score higher than calibration's did.

It is a conditional conformal test martingale (Shaer, Bar, Prinster and Romano), restarted at each
case as in the Shiryaev–Roberts procedure. docs/monitoring.md has the guarantee and the trials.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dropweights.uncertainty.measures import Floats

Ranks = tuple[float, float, float]
"""From 0 to 1 among the reference: of the novelty, of the score, and of those two ranks' sum."""

MIN_CASES = 30
"""A scanner with fewer calibration cases of its own cannot be told from a shifted one."""
ALARM = math.log(250)
"""The log wealth at which the test fires."""

_STANDARD_ERRORS = 3.0
_SMALL_SAMPLE = 10
"""Over the number of cases, this widens the margin of a small reference a little more."""
_POWERS = np.array([1, 1, 4, 4])
_STAKES = np.array([0.5, 0.9, 0.25, 0.6])
"""Bets on the rank itself notice a general rise, and those on its fourth power a heavy tail."""
BETS = 3 * len(_POWERS)
_BLOCK = 4096


class Ranking:
    """The reference cases that one scanner is tested against.

    The test is `decisive` if they are a sample of what that scanner should give.
    """

    def __init__(self, novelty: Floats, score: Floats, representative: bool = True) -> None:
        self.cases = len(novelty)
        self.decisive = representative and self.cases >= MIN_CASES
        self._novelty, self._score = sorted(novelty.tolist()), sorted(score.tolist())
        pairs = zip(novelty.tolist(), score.tolist(), strict=True)
        self._sums = sorted(_rank(self._novelty, a) + _rank(self._score, b) for a, b in pairs)

    def ranks(self, novelty: float, score: float) -> Ranks:
        first, second = _rank(self._novelty, novelty), _rank(self._score, score)
        return first, second, _rank(self._sums, first + second)


class Rankings:
    """A scanner that calibration saw is ranked among its own cases, and any other among all.

    Sound scanners differ, so ranks among all are not decisive for one with a few cases of its own.
    """

    def __init__(self, novelty: Floats, score: Floats, scanner: NDArray[np.uint64]) -> None:
        finite = np.isfinite(novelty + score)
        novelty, score, scanner = novelty[finite], score[finite], scanner[finite]
        self._new, borrowed = Ranking(novelty, score), Ranking(novelty, score, False)
        self._known = {}
        for each in np.unique(scanner):
            own = scanner == each
            enough = own.sum() >= MIN_CASES
            self._known[int(each)] = Ranking(novelty[own], score[own]) if enough else borrowed

    def of(self, scanner: int) -> Ranking:
        return self._known.get(scanner, self._new)


def advance(
    wealth: ArrayLike, counted: int, ranks: ArrayLike, reference_cases: int
) -> tuple[Floats, Floats]:
    """Bet on more cases. Return each bet's log wealth, and the evidence after each case.

    `wealth` is [..., BETS], and −inf before any case. `ranks` is [..., cases, 3], and the evidence
    [..., cases]. Case t brings a new stake of 1/t. So while no bet's expected factor is above 1,
    Ville's inequality limits the chance of an alarm within N cases to (1 + ln N) / exp(ALARM).
    """
    payoffs = np.asarray(ranks)[..., None] ** _POWERS / _fair_prices(reference_cases)
    gains = np.log1p(_STAKES * (payoffs - 1)).reshape(*payoffs.shape[:-2], BETS)
    grown = gains.cumsum(axis=-2)
    stakes = gains - grown - np.log(counted + 1 + np.arange(gains.shape[-2]))[:, None]
    stakes[..., 0, :] = np.logaddexp(stakes[..., 0, :], wealth)
    path = grown + np.logaddexp.accumulate(stakes, axis=-2)
    return path[..., -1, :], np.logaddexp.reduce(path, axis=-1) - math.log(BETS)


def first_alarm(ranks: Floats, reference_cases: int) -> int | None:
    """How many of these cases, [cases, 3], it takes to fire the test. None if it stays quiet."""
    wealth = np.full(BETS, -np.inf)
    for start in range(0, len(ranks), _BLOCK):
        wealth, evidence = advance(wealth, start, ranks[start : start + _BLOCK], reference_cases)
        if (evidence >= ALARM).any():
            return start + 1 + int((evidence >= ALARM).argmax())
    return None


def _rank(reference: Sequence[float], value: float) -> float:
    """Ties take the middle of their places."""
    places = bisect_left(reference, value) + bisect_right(reference, value)
    return (places + 1) / (2 * len(reference) + 2)


@lru_cache(maxsize=1024)
def _fair_prices(cases: int) -> Floats:
    """The most that each payoff averages without a shift, unless the reference was unlucky.

    A new case falls into the gaps of a reference with chances that are a flat Dirichlet draw, which
    gives the standard error.
    """
    payoffs = ((np.arange(cases + 1) + 0.5) / (cases + 1))[:, None] ** _POWERS
    error = payoffs.std(axis=0) / math.sqrt(cases + 2)
    return np.asarray(payoffs.mean(axis=0) + (_STANDARD_ERRORS + _SMALL_SAMPLE / cases) * error)
