"""Made-up scanners and patients, on which the parameters of the test for shift were chosen."""

import numpy as np
from numpy.random import Generator

from dropweights.uncertainty.measures import Floats
from dropweights.uncertainty.shift import first_alarm

SCANNERS = 5
PATIENTS = 10_000


def scores(
    random: Generator, count: int, novelty: float = 0, score: float = 0, outliers: float = 0
) -> Floats:
    """[2, count]: correlated normal novelty and score, raised by so many standard deviations.

    The share `outliers` of the cases have a novelty that is higher by three more.
    """
    first, second = random.standard_normal((2, count))
    far = 3 * (random.random(count) < outliers)
    return np.array([first + novelty + far, 0.3 * first + 0.954 * second + score])


def ranks_of(reference: Floats, new: Floats) -> Floats:
    """What `Ranking.ranks` gives, for many cases at once."""

    def rank(among: Floats, values: Floats) -> Floats:
        among = np.sort(among)
        places = among.searchsorted(values, "left") + among.searchsorted(values, "right")
        return np.asarray((places + 1) / (2 * len(among) + 2))

    first, second = map(rank, reference, new)
    sums = np.add(*map(rank, reference, reference))
    return np.stack([first, second, rank(sums, first + second)], axis=-1)


def false_suspensions(random: Generator, runs: int, cases: int) -> int:
    """The runs in which any sound scanner is suspended. Each run draws its `cases` afresh."""

    def fires() -> bool:
        own, usual = cases // SCANNERS, random.normal(size=2)
        reference, new = scores(random, own, *usual), scores(random, PATIENTS // SCANNERS, *usual)
        return first_alarm(ranks_of(reference, new), own) is not None

    return sum(any(fires() for _ in range(SCANNERS)) for _ in range(runs))


def alarm_after(random: Generator, quiet: int, cases: int = 170, **change: float) -> float:
    """The patients from a change until the alarm, after `quiet` ones. Infinite past 1,000."""
    new = np.concatenate([scores(random, quiet), scores(random, 1000, **change)], axis=1)
    count = first_alarm(ranks_of(scores(random, cases), new), cases)
    return np.inf if count is None else count - quiet
