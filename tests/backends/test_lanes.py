import shutil
from itertools import count

import pytest

from dropweights import Prediction, Predictor
from dropweights.backends import lanes


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(lanes, "available_cores", lambda: 3)


def test_a_long_list_gets_the_answers_of_a_short_one_in_order(repository, images, tmp_path):
    predictor = Predictor("shapes", repository=shutil.copytree(repository, tmp_path / "copy"))
    shutil.rmtree(tmp_path / "copy")
    sources = [*images, *[b""] * 33, images[0]]
    short = list(predictor.predict_many(sources))
    assert "lane" not in vars(predictor)
    long = list(predictor.predict_many(sources * 7))
    assert vars(predictor)["lane"]
    for found, expected in zip(long, short * 7, strict=True):
        assert type(found) is type(expected)
        if isinstance(expected, Prediction):
            assert found.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
            assert found.reasons == expected.reasons


def test_a_segmenter_has_no_lane(cells_repository):
    assert Predictor("cells", repository=cells_repository).lane is None


def test_work_runs_only_a_little_ahead_of_its_reader():
    numbers = count()
    results = lanes.side_by_side(str, numbers)
    assert [next(results), next(results)] == ["0", "1"]
    results.close()
    assert next(numbers) == 5
