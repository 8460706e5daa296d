import numpy as np
import pytest
from scipy.stats import percentileofscore

from benchmarks.shift_simulation import alarm_after, false_suspensions, ranks_of, scores
from dropweights.uncertainty import shift
from dropweights.uncertainty.shift import Ranking, Rankings, advance, first_alarm

NONE = np.full(shift.BETS, -np.inf)


def test_ranks_are_percentiles_with_ties_in_the_middle():
    random = np.random.default_rng(0)
    reference, new = scores(random, 200).round(1), scores(random, 50).round(1)
    found = np.array([Ranking(*reference).ranks(*case) for case in new.T])
    for row in (0, 1):
        expected = percentileofscore(reference[row], new[row], kind="mean") / 100
        assert found[:, row] == pytest.approx(expected, abs=0.003)
    assert found == pytest.approx(ranks_of(reference, new))


def test_the_wealth_is_that_of_betting_case_by_case_in_any_blocks():
    ranks, wealth, expected = np.random.default_rng(0).random((60, 3)) ** 0.7, 0, []
    for count, case in enumerate(ranks, 1):
        payoff = case[:, None] ** shift._POWERS / shift._fair_prices(100)
        wealth = (wealth + 1 / count) * (1 - shift._STAKES + shift._STAKES * payoff)
        expected.append(np.log(wealth.mean()))
    middle, first = advance(NONE, 0, ranks[:17], 100)
    assert [*first, *advance(middle, 17, ranks[17:], 100)[1]] == pytest.approx(expected)


def test_sound_scanners_that_differ_are_rarely_suspended():
    assert false_suspensions(np.random.default_rng(0), runs=100, cases=170) <= 1


def test_the_margin_for_a_finite_reference_is_needed(monkeypatch):
    fair = shift._fair_prices(10**6)
    monkeypatch.setattr(shift, "_fair_prices", lambda _: fair)
    assert false_suspensions(np.random.default_rng(0), runs=20, cases=170) > 4


@pytest.mark.parametrize(
    ("change", "within"),
    [({"novelty": 0.8}, 50), ({"score": 0.8}, 50), ({"outliers": 0.25}, 150)],
)
def test_a_shift_is_found(change, within):
    random = np.random.default_rng(0)
    assert np.median([alarm_after(random, 0, **change) for _ in range(40)]) <= within


def test_a_shift_is_found_after_a_long_quiet_time():
    random = np.random.default_rng(0)
    delays = [alarm_after(random, 5000, novelty=0.8, score=0.8) for _ in range(15)]
    assert 0 < np.median(delays) < 100


def test_lower_or_tied_scores_raise_no_alarm():
    random = np.random.default_rng(0)
    assert alarm_after(random, 0, novelty=-1, score=-1) == np.inf
    assert first_alarm(ranks_of(np.zeros((2, 100)), np.zeros((2, 5000))), 100) is None


def test_which_cases_a_scanner_is_ranked_among():
    scanner = np.repeat(np.array([0, 2**63 + 1, 7], np.uint64), [40, 30, 29])
    values = np.arange(99.0)
    rankings = Rankings(values, values, scanner)
    found = [(it.cases, it.decisive) for it in map(rankings.of, (0, 2**63 + 1, 7, 8))]
    assert found == [(40, True), (30, True), (99, False), (99, True)]
    assert not Rankings(values[:20], values[:20], scanner[:20]).of(8).decisive
