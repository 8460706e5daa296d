from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from PIL import Image

from dropweights import Client, Prediction, Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.datasets.examples import read_examples
from dropweights.errors import ImageError, ImageTooLargeError, InputError
from dropweights.limits import Limits
from dropweights.prediction import MapName
from dropweights.release.manifest import Target
from dropweights.uncertainty.measures import measure, softmax
from dropweights.v1.wire import to_response
from tests.cells import dice, draw_cells, write_cells
from tests.imaging.encodings import dicom
from tests.serving import serving

MAPS = get_args(MapName)


def picture(height, width):
    return draw_cells(np.random.default_rng(7), height, width)


@pytest.mark.parametrize("shape", [(40, 30), (64, 64), (65, 300), (333, 171)])
def test_the_mask_lies_on_the_source_grid(segmenter, shape):
    image, truth = picture(*shape)
    answer = segmenter.predict(image)
    assert (answer.task, answer.segmentation.maps) == ("segmentation", {})
    assert dice(answer.segmentation.mask, truth) > 0.9
    assert answer.probabilities["background"] == pytest.approx((truth == 0).mean(), abs=0.05)


def test_maps_are_the_float64_measures_of_each_pixel(segmenter):
    image, _ = picture(64, 64)
    answer = segmenter.predict(image, maps=MAPS)
    logits = segmenter.run(segmenter.prepare(image).pixels[None]).logits[0]
    expected, maps = measure(softmax(logits.transpose(3, 4, 0, 1, 2))), answer.segmentation.maps
    np.testing.assert_allclose(
        maps["probability"].transpose(1, 2, 0), expected.probabilities, atol=1e-6
    )
    for name in MAPS[1:]:
        np.testing.assert_allclose(maps[name], expected[name], atol=2e-5)
        assert getattr(answer.uncertainty, name) == pytest.approx(expected[name].mean(), abs=1e-6)
    np.testing.assert_equal(answer.segmentation.mask, maps["probability"].argmax(axis=0))


def test_moving_the_tiles_hardly_moves_the_maps(segmenter):
    image, _ = picture(200, 230)
    image[100:102, 100] = 0, 255
    whole, part = (
        segmenter.predict(it, maps=["probability"]).segmentation.maps["probability"]
        for it in (image, image[:, :182])
    )
    # Tiles that start on odd and even columns pool differently, so only seams would stand out.
    by_column = np.abs(whole[..., :170] - part[..., :170]).mean(axis=(0, 1))
    assert by_column.max() < 0.01


def test_most_images_like_the_training_ones_are_accepted(segmenter, cells):
    answers = segmenter.predict_many(sorted(cells.glob("images/*"))[-20:])
    assert sum(answer.decision == "accept" for answer in answers) >= 16


def test_the_score_rises_as_the_image_fades_and_noise_is_unfamiliar(segmenter):
    image, _ = picture(80, 80)
    noise = np.random.default_rng(0).integers(0, 256, image.shape, np.uint8)
    clean, faded, wrong = segmenter.predict_many([image, image // 2 + noise // 2, noise])
    assert clean.certificate.dice_floor == 0.8
    assert faded.segmentation.score > clean.segmentation.score
    assert "unfamiliar_image" in wrong.reasons


def test_an_answer_past_the_limit_is_refused_before_the_work(segmenter, monkeypatch):
    limited = Predictor(segmenter.release, limits=Limits(max_answer_bytes=60_000))
    small, large = picture(64, 64)[0], picture(200, 200)[0]
    answers = limited.predict_many([small, large, b"", small], maps=MAPS)
    assert list(map(type, answers)) == [Prediction, ImageTooLargeError, ImageError, Prediction]
    monkeypatch.setattr(limited, "run", None)
    with pytest.raises(ImageTooLargeError, match="fewer maps"):
        limited.predict(large, maps=MAPS)


def test_what_a_task_does_not_have_is_refused(segmenter, predictor):
    image, _ = picture(48, 48)
    for model, wanted in [
        (segmenter, {"samples": True}),
        (segmenter, {"maps": ["luck"]}),
        (predictor, {"maps": ["epistemic"]}),
    ]:
        with pytest.raises(InputError):
            model.predict(image, **wanted)


def test_grpc_gives_the_same_answer(segmenter, cells_repository):
    image, _ = picture(150, 100)
    local = segmenter.predict(image, maps=MAPS)
    with serving("--repository", cells_repository) as server, Client(server.address) as client:
        remote = client.predict("cells", image, maps=MAPS)
        bad, streamed = client.predict_many("cells", [b"", image], maps=["epistemic"])
        with pytest.raises(InputError, match="maps"):
            client.predict("cells", image, maps=["luck"])
    assert replace(remote, segmentation=None) == replace(local, segmentation=None)
    np.testing.assert_equal(remote.segmentation.mask, local.segmentation.mask)
    for name in MAPS:
        found, expected = remote.segmentation.maps[name], local.segmentation.maps[name]
        np.testing.assert_allclose(found, expected, atol=1e-5, strict=True)
    assert isinstance(bad, ImageError)
    assert list(streamed.segmentation.maps) == ["epistemic"]


def test_even_a_megapixel_of_random_labels_fits_a_stock_client(segmenter):
    answer = segmenter.predict(picture(48, 48)[0])
    mask = np.random.default_rng(0).integers(0, 256, (1024, 1024), np.uint8)
    answer = replace(answer, segmentation=replace(answer.segmentation, mask=mask))
    assert to_response(answer, "").ByteSize() < 1.1 * 2**20


def test_a_site_calibrates_against_the_dice_floor(segmenter, tmp_path):
    site = write_cells(tmp_path / "site", {"calibration": 140}, seed=1)
    examples = read_examples(site, task="segmentation")

    def certificate():
        target = Target(alpha=0.1)
        release = recalibrate(
            segmenter.release, examples, tmp_path, calibration_set="site", target=target, passes=6
        )
        return release.manifest.certificate

    assert certificate().accepted > 80
    for example in examples[::2]:
        Image.open(example.mask).rotate(180).save(example.mask)
    assert certificate().threshold is None


def test_a_turned_scan_gets_its_mask_on_its_own_grid(segmenter):
    upright = np.asarray(draw_cells(np.random.default_rng(3), 70, 100)[0])
    turned = dicom(np.rot90(upright), ImageOrientationPatient=[0, 1, 0, -1, 0, 0])
    plain, found = (segmenter.predict(it, maps=["probability"]) for it in (upright, turned))
    assert found.score == plain.score
    np.testing.assert_array_equal(found.segmentation.mask, np.rot90(plain.segmentation.mask))
    expected = np.rot90(plain.segmentation.maps["probability"], axes=(1, 2))
    np.testing.assert_array_equal(found.segmentation.maps["probability"], expected)
