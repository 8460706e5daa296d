import csv
import json
import shutil
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn import metrics
from torchmetrics.functional.classification import multiclass_calibration_error
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.cli import app
from dropweights.datasets.examples import read_examples
from dropweights.evaluation.evaluators import evaluator_of
from dropweights.evaluation.report.verdict import judge
from dropweights.evaluation.segmentation.panels import case_panels
from dropweights.evaluation.segmentation.scoring import score_masks
from dropweights.limits import Limits
from dropweights.prediction import MapName
from dropweights.tasks.registry import task_of
from tests.cells import write_cells
from tests.evaluation.test_report import Page, outputs

MAPS = get_args(MapName)


def site(folder, count, shift=0):
    """Unseen images, with true masks that are off by `shift` pixels."""
    examples = read_examples(write_cells(folder, {"test": count}, seed=5), task="segmentation")
    for example in examples:
        Image.fromarray(np.roll(Image.open(example.mask), shift, 1)).save(example.mask)
    return examples


def evaluated(predictor, examples, root):
    return evaluator_of(predictor.manifest).present(score_masks(predictor, examples), root, {})


@pytest.mark.filterwarnings("ignore:.*do not sum to one")
def test_the_figures_are_those_of_the_served_maps(segmenter, tmp_path):
    examples = site(tmp_path, 7, shift=1)
    found = evaluated(segmenter, examples, tmp_path).results
    answers = [segmenter.predict(example.path, maps=MAPS) for example in examples]
    served = [answer.segmentation for answer in answers]
    truths = [np.asarray(Image.open(example.mask)).ravel() for example in examples]
    pairs = [(truth, it.mask.ravel()) for truth, it in zip(truths, served, strict=True)]
    ious, dices = (
        [score(*pair, labels=[1, 2], average="micro") for pair in pairs]
        for score in (metrics.jaccard_score, metrics.f1_score)
    )
    assert (found.iou, found.dice) == pytest.approx((np.mean(ious), np.mean(dices)))
    by_class = np.array(
        [metrics.f1_score(*pair, labels=[1, 2], average=None, zero_division=1) for pair in pairs]
    )
    assert [case.judged_dice for case in found.worst + found.best[::-1]] == pytest.approx(
        np.delete(np.sort(by_class.min(axis=1)), 3)
    )
    for index, name in enumerate(found.classes[1:]):
        held = by_class[[index + 1 in truth for truth in truths], index]
        assert found.per_class[name].image_dice == pytest.approx(held.mean())
        assert found.misses[name].not_found.count == (held < found.dice_floor).sum()
    assert found.accepted.count == sum(answer.decision == "accept" for answer in answers)
    assert found.scatter["score"] == pytest.approx([it.score for it in served])

    truth, mask = np.concatenate(pairs, axis=1)
    p = np.concatenate([it.maps["probability"].reshape(3, -1).T for it in served])
    assert found.pixel_accuracy == pytest.approx(metrics.accuracy_score(truth, mask))
    for key, score in (
        ("iou", metrics.jaccard_score),
        ("recall", metrics.recall_score),
        ("dice", metrics.f1_score),
    ):
        ours = [getattr(row, key) for row in found.per_class.values()]
        assert ours == pytest.approx(score(truth, mask, average=None))
    assert found.nlpd == pytest.approx(metrics.log_loss(truth, np.float64(p)), rel=1e-4)
    assert found.brier == pytest.approx(metrics.brier_score_loss(truth, p), abs=1e-6)
    ece = multiclass_calibration_error(torch.tensor(p), torch.tensor(truth), 3)
    assert found.ece == pytest.approx(float(ece), abs=1e-3)
    for name in MAPS[1:]:
        values = np.concatenate([it.maps[name].ravel() for it in served])
        expected = metrics.roc_auc_score(truth != mask, values)
        assert found.pixel_auroc[name] == pytest.approx(expected, abs=2e-4)


def test_poor_masks_that_were_accepted_break_the_bound(segmenter, tmp_path):
    shown = evaluated(segmenter, site(tmp_path, 6, shift=8), tmp_path)
    found = shown.results
    assert (found.bound.status, found.bound.errors) == ("broken", found.accepted.count)
    assert judge(shown).headline.startswith("The certified 10% limit on poor masks was broken")


def test_an_organ_cannot_hide_a_missed_lesion_in_a_release_that_pools_them(segmenter, tmp_path):
    scored = score_masks(segmenter, site(tmp_path, 40))
    organ, lesion = scored.manifest.classes[1:]
    areas = np.tile([[900, 1000, 20], [920, 1000, 0], [900, 1000, 0]], (40, 1, 1))
    certificate = scored.manifest.certificate
    old = scored.manifest.model_copy(
        update={
            "task": scored.manifest.task.model_copy(update={"dice": "pooled"}),
            "certificate": certificate.model_copy(update={"risks": certificate.risks[:1]}),
        }
    )
    observed = replace(scored.observed, arrays=scored.observed.arrays | {"areas": areas})
    outcomes = task_of(old).outcomes(observed.arrays, scored.decisions.assessment)
    scored = replace(scored, manifest=old, observed=observed, outcomes=outcomes)
    shown = evaluator_of(old).present(scored, tmp_path, {})
    found, verdict = shown.results, judge(shown)
    assert (found.bound.errors, found.miss_caps) == (0, {})
    assert [found.per_class[name].dice for name in (organ, lesion)] == [1, 0]
    assert (verdict.tone, lesion in verdict.headline) == ("bad", True)


@pytest.mark.filterwarnings("error")
def test_a_lone_image_with_no_wrong_pixel(segmenter, tmp_path, capsys):
    (example,) = site(tmp_path, 1)
    Image.fromarray(segmenter.predict(example.path).segmentation.mask).save(example.mask)
    table, data, page = outputs(evaluated(segmenter, [example], tmp_path), capsys)
    assert (data["iou"], data["mean_precision"], data["auroc"], data["best"]) == (1, 1, None, [])
    assert "nan" not in (table + page.text).lower()


def test_an_image_without_a_finite_score_is_referred_and_warned_of(segmenter, tmp_path):
    predictor, faults = Predictor(segmenter.release), iter([np.nan])

    def run(pixels):
        good = segmenter.run(pixels)
        return replace(good, logits=good.logits * next(faults, 1))

    predictor.run = run
    shown = evaluated(predictor, site(tmp_path, 3), tmp_path)
    found = shown.results
    assert np.isfinite([found.ece, found.auroc, found.nlpd]).all()
    assert "1 image got no valid score" in judge(shown).warnings[-1]


def test_panels_hold_the_image_only_on_request(segmenter, tmp_path):
    scored = score_masks(segmenter, site(tmp_path, 1))
    (plain,), (shown,) = (case_panels(segmenter, scored, tmp_path, it).values() for it in (0, 1))
    assert [int.from_bytes(png[16:20]) // 212 for png in (plain, shown)] == [5, 6]


def test_a_case_whose_maps_are_past_the_limit_is_drawn_without_them(segmenter, tmp_path):
    scored = score_masks(segmenter, site(tmp_path, 1))
    pixels = int(scored.observed["areas"][0, 0].sum())
    limited = Predictor(segmenter.release, limits=Limits(max_answer_bytes=pixels))
    (png,) = case_panels(limited, scored, tmp_path).values()
    assert int.from_bytes(png[16:20]) // 212 == 3


def test_the_command_lists_bad_masks_and_keeps_names_as_text(cells, cells_repository, tmp_path):
    examples = site(tmp_path, 3)
    Image.new("L", (5, 5)).save(examples[0].mask)
    shutil.copy(cells / "images" / "000.png", tmp_path / "<script>.png")
    with (tmp_path / "manifest.csv").open("a") as file:
        file.write(f"<script>.png,{cells / 'masks' / '000.png'},slide-x,test\n")
    arguments = ["--model", cells_repository / "cells", "--data", tmp_path, "--json"]
    report, table = tmp_path / "report.html", tmp_path / "cases.csv"
    arguments += ["--cases", table, "--against", cells_repository / "cells" / "1"]
    done = CliRunner().invoke(app, list(map(str, ["evaluate", *arguments, "--report", report])))
    assert "1 of 4 images could not be read" in str(done.exception)
    data, html = json.loads(done.stdout), report.read_text("utf-8")
    assert (data["task"], data["images"], data["seen"]) == ("segmentation", 3, 1)
    assert "the mask masks/000.png is 5 × 5" in data["unreadable"][0]["error"]
    rows = list(csv.DictReader(table.read_text("utf-8-sig").splitlines()))
    assert np.mean([float(row["dice"]) for row in rows[:3]]) == pytest.approx(data["dice"])
    assert (rows[3]["decision"], rows[3]["error"]) == ("", data["unreadable"][0]["error"])
    assert data["comparison"]["figures"]["Dice"]["difference"] == 0
    page = Page(html)
    assert data["verdict"]["headline"] in page.text
    assert "<script>.png" in page.text
    assert "script" not in page.tags
    assert {link.split(";")[0] for link in page.links} == {"data:image/svg+xml", "data:image/png"}
    assert not [it for it in (str(tmp_path), "slide-") if it in html + done.stdout]
