"""The page on series, with the model `shapes` in place of the bundled one."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.series import dicom_slices, shapes_volume, write_dicom, write_labelled_series


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as cleanup:
        yield Reader(cleanup)


@examples("docs/volumes.md", script="--series study", code="find_series")
def test_answering_a_study(script, code, reader):
    for series in ("1.2.3.1", "1.2.3.2"):
        slices = dicom_slices(shapes_volume(["disc", "ring"]), SeriesInstanceUID=series)
        write_dicom(Path("study"), slices)
    assert reader.shell(script).count("not_certified") == 2
    assert len(reader.python(code)["answer"].slices) == 2


@examples("docs/volumes.md", script="dropweights calibrate")
def test_certifying_series(script, reader, repository, monkeypatch):
    monkeypatch.setenv("DROPWEIGHTS_REPOSITORY", str(repository))
    for seed, (name, count) in enumerate({"series": 120, "new-series": 9}.items()):
        Path(name).mkdir()
        write_labelled_series(Path(name), count, seed)
    printed = reader.shell(script.replace("brain-mri", "shapes"))
    assert "at most 10% of accepted series are wrong" in printed
    assert "shapes version 2 on" in printed
