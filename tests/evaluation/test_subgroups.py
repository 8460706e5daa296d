from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from dropweights.datasets.examples import Example
from dropweights.errors import InputError
from dropweights.evaluation.levels import read_levels
from dropweights.evaluation.report.verdict import judge
from dropweights.evaluation.subgroups import split_by
from tests.evaluation.answers import manifest, view
from tests.evaluation.population import CLASSES, calibrated, observed, patients, served


def levels(column, cells, asked=None):
    examples = [
        Example(Path(str(row)), "a", None, None, columns={column: str(cell)})
        for row, cell in enumerate(cells)
    ]
    found = read_levels(examples, asked or column)
    sizes = Counter(found.of.values())
    return [(name, sizes[name]) for name in found.names]


def test_spellings_are_merged_and_blanks_are_a_subgroup():
    assert levels("sex", ["M", "", "f", "F", "F", "m", "M"]) == [("F", 3), ("M", 3), ("(blank)", 1)]


def test_ages_get_the_usual_bands_in_any_notation():
    cells = ["018M", "17,5", "18", "39.9", "045Y", "59 years", "80", "90+", ""]
    assert levels("patient age", cells) == [
        ("under 18", 2),
        ("18 to under 40", 2),
        ("40 to under 60", 2),
        ("80 and over", 1),
        ("90+", 1),
        ("(blank)", 1),
    ]


@pytest.mark.parametrize("column", ["weight", "age"])
def test_other_measurements_and_childrens_ages_get_quartiles(column):
    names = ["under 2.5", "2.5 to under 5", "5 to under 7.5", "7.5 and over"]
    assert levels(column, np.arange(100) / 10) == [(name, 25) for name in names]


def test_numeric_codes_are_not_banded_and_rare_values_are_pooled():
    assert levels("tesla", [10, 3, 1.5, 3]) == [("1.5", 1), ("3", 2), ("10", 1)]
    found = levels("site", [*range(30)] * 5 + [40, 41])
    assert found == [*((str(site), 5) for site in range(30)), ("(other)", 2)]


@pytest.mark.parametrize(
    ("column", "asked", "message"),
    [
        ("sex", "gender", "choose from 'sex'"),
        ("patient_id", None, "identifies patients"),
        ("accession", None, "has 30 values, and none is shared"),
    ],
)
def test_unusable_columns_are_refused(column, asked, message):
    with pytest.raises(InputError, match=message):
        levels(column, [f"x{number}" for number in range(30)], asked)


def test_the_column_that_gives_the_groups_is_refused_under_any_name():
    example = Example(Path("a"), "a", "7", None, columns={"nhs": "7", "group": "7"})
    with pytest.raises(InputError, match="identifies patients"):
        read_levels([example], "NHS")


def test_a_subgroup_that_breaks_a_limit_is_named_though_the_whole_holds():
    release = calibrated(patients(400, seed=1), alpha=0.1)
    site = np.where(np.arange(2000) < 100, "B", "A")
    data = patients(2000, 2, np.where(site == "B", 0.5, 3.5), site=site, sex=["F", "M"] * 1000)
    assert judge(view(served(release, data))).tone == "good"
    shown = view(served(release, data), by=["sex", "site"])
    verdict, subgroups = judge(shown), shown.results.subgroups
    assert verdict.tone == "bad"
    assert verdict.headline == "The certified 10% error limit was broken where site is B."
    assert [it.level for it in subgroups if "broken" in {c.status for c in it.checks}] == ["B"]
    for name, whole in shown.results.diagnostics.items():
        parts = [it.diagnostics[name].sensitivity.count for it in subgroups[2:]]
        assert sum(parts) == whole.sensitivity.count


def test_many_subgroups_at_the_limit_rarely_raise_an_alarm():
    random, alarms, unadjusted = np.random.default_rng(0), 0, 0
    truth, site = np.arange(1500) % 3, np.arange(1500) % 15
    by = {"site": read_levels(observed(truth, np.zeros((1500, 3)), site=site).examples, "site")}
    for _ in range(40):
        logits = 9.0 * np.eye(3)[(truth + (random.random(1500) < 0.05)) % 3]
        found = split_by(served(manifest(CLASSES), observed(truth, logits)), by)
        alarms += any(it.checks[0].status == "broken" for it in found)
        unadjusted += any(it.checks[0].p_value <= 0.05 for it in found)
    assert alarms <= 4 < 8 <= unadjusted
