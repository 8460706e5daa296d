"""The page that takes a site live, followed from top to bottom on the model `shapes`."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from dropweights import Client
from tests.docs.pages import examples
from tests.docs.reader import Reader
from tests.monitoring.site import files, hash_of, patients, picture
from tests.requirements import need_program
from tests.shapes import write_shapes
from tests.triton.real import until

BLOCKS = {
    "calibrate": "before.html",
    "start": "dropweights serve",
    "labels": "study_uid",
    "report": "dropweights monitor",
    "look": "dropweights scanners",
    "lift": "--lift",
    "change": "year 2",
    "undo": "dropweights rollback",
}


@examples("docs/go-live.md", **BLOCKS)
def test_from_calibration_to_rollback(
    repository, tmp_path, monkeypatch, calibrate, start, labels, report, look, lift, change, undo
):
    need_program("openssl")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(repository / "shapes", "models/brain-mri")
    Path("models/brain-mri/.last-version").write_text("2")
    shutil.copytree(write_shapes(Path("site"), {"all": 400}, seed=1), "recent")
    write_shapes(Path("held-out"), {"all": 12}, seed=2)
    random, (scan,) = np.random.default_rng(0), patients(1, "new")
    Path("scans").mkdir()
    Path("scans/IM1").write_bytes(scan)

    with ExitStack() as cleanup:
        reader = Reader(cleanup)
        reader.shell(calibrate + start)
        client = cleanup.enter_context(Client(reader.server.address))
        for row, label in zip(labels.split()[1:], ("disc", "ring", "ring"), strict=True):
            study = row.partition(",")[0]
            client.predict(
                "brain-mri", *files([picture(random, label)], study[-1], StudyInstanceUID=study)
            )
        Path("labels.csv").write_text(labels.replace("glioma", "disc").replace("no_tumor", "ring"))
        assert "too few labels" in reader.shell(report)
        assert "2 labels given; 1 more pending" in Path("monthly.html").read_text()

        list(client.predict_many("brain-mri", patients(60, "new", shifted=True)))
        until(lambda: "SHIFTED" in reader.shell(look))
        reader.shell(lift.replace(lift.split()[-1], hash_of("new")))
        until(lambda: "population_shift" not in client.predict("brain-mri", scan).reasons)

        for script, version in ((change, 4), (undo, 3)):
            reader.shell(script)
            until(lambda wanted=version: client.predict("brain-mri", scan).version == wanted)
