import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from dropweights.cli import app
from tests.monitoring.site import picture


@pytest.mark.parametrize("shifted", [False, True])
def test_evaluate_runs_the_test_for_shift(repository, tmp_path, shifted):
    random, rows = np.random.default_rng(0), ["path,label,group"]
    for number in range(90):
        label = ("disc", "ring", "square")[number // 2 % 3]
        Image.fromarray(picture(random, label, shifted)).save(tmp_path / f"{number}.png")
        rows.append(f"{number}.png,{label},patient-{number // 2}")
    (manifest := tmp_path / "manifest.csv").write_text("\n".join(rows))
    arguments = ["evaluate", "--model", repository / "shapes", "--data", manifest, "--json"]
    found = json.loads(CliRunner().invoke(app, list(map(str, arguments))).stdout)
    (shift,) = found["shifts"]
    assert (shift["patients"], bool(shift["after"])) == (45, shifted)
    assert any("test for shift" in it for it in found["verdict"]["warnings"]) == shifted
