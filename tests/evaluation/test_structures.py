import csv
import json

import nibabel
import numpy as np
import pytest

from dropweights.datasets.examples import read_examples
from dropweights.evaluation.evaluators import evaluator_of
from dropweights.evaluation.report.verdict import judge
from tests.organs import as_nifti, write_organs
from tests.serving import cli


def test_evaluate_reports_outlines_volumes_and_coverage(volume_segmenter, organs, tmp_path):
    page, table = tmp_path / "report.html", tmp_path / "cases.csv"
    model = "--model", volume_segmenter.release.folder
    done = cli("evaluate", *model, "--data", organs, "--json", "--report", page, "--cases", table)
    assert done.returncode == 0, done.stderr
    results = json.loads(done.stdout)
    examples = [it for it in read_examples(organs, task="segmentation") if it.split == "test"]
    volumes = [volume_segmenter.predict(it.path).volumes_ml["bright"] for it in examples]
    true = np.array([(nibabel.load(it.mask).get_fdata() == 2).sum() / 500 for it in examples])
    value, low, high = np.array([(it.value, it.low, it.high) for it in volumes]).T
    held = int(((low <= true) & (true <= high)).sum())

    bright = results["structures"]["bright"]
    assert bright["covered"]["count"] == held >= 22
    assert bright["half_width"] == pytest.approx(((high - low) / 2 / true).mean())
    assert bright["bias_ml"] == pytest.approx((value - true).mean())
    assert bright["hd95_mm"] < 2
    assert bright["surface_dice"]["2"][0] >= bright["surface_dice"]["1"][0] > 0.8
    (check,) = (it for it in results["checks"] if (it["kind"], it["of"]) == ("volume", "bright"))
    assert (check["errors"], check["cases"]) == (30 - held, 30)
    rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    np.testing.assert_allclose([float(it["true_ml_bright"]) for it in rows], true, rtol=1e-4)
    assert all(words in page.read_text() for words in ("Mean HD95", "Half-width", "data:image/png"))


def test_intervals_that_are_too_narrow_for_a_site_break_the_verdict(volume_segmenter, tmp_path):
    write_organs(tmp_path, {"test": 20}, seed=9)
    for path in tmp_path.glob("masks/*"):
        mask = np.asarray(nibabel.load(path).dataobj)
        as_nifti(np.maximum(mask, np.roll(mask, 1, axis=2))).to_filename(path)
    evaluator = evaluator_of(volume_segmenter.manifest)
    scored = evaluator.score(volume_segmenter, read_examples(tmp_path, task="segmentation"))
    verdict = judge(evaluator.present(scored, tmp_path, {}))
    assert verdict.tone == "bad"
    assert "90% level of the volume intervals" in verdict.headline
