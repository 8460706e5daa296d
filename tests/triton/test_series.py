import pytest

from dropweights import Client
from tests.series import shapes_volume, write_enhanced
from tests.server.rig import embedded


def test_a_series_runs_on_triton_in_batches(triton, copy, predictor, tmp_path):
    path = write_enhanced(tmp_path / "a.dcm", shapes_volume(["disc", "ring", "square"] * 12))
    triton.start(copy)
    with (
        embedded(repository=copy, triton=triton.address) as server,
        Client(server.address) as client,
    ):
        client.predict_series("shapes", path)
        before = triton.counts("shapes")
        found = client.predict_series("shapes", path)
        rows, runs = (now - then for now, then in zip(triton.counts("shapes"), before, strict=True))
    assert rows >= 36 > 4 * runs
    expected = predictor.predict_series(path)
    for ours, theirs in zip([found, *found.slices], [expected, *expected.slices], strict=True):
        assert ours.probabilities == pytest.approx(theirs.probabilities, abs=1e-4)
