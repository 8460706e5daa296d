import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from dropweights import Predictor
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.errors import ImageError, ReleaseError
from dropweights.uncertainty.measures import measure


def probabilities(answers):
    return [list(answer.probabilities.values()) for answer in answers]


def test_it_answers_rightly(predictor, images):
    answers = list(predictor.predict_many(images))
    accepted = [(a, p) for a, p in zip(answers, images, strict=True) if a.decision == "accept"]
    assert len(accepted) > 30
    assert all(answer.label == path.parent.name for answer, path in accepted)
    assert answers[0].certificate.cases == 210


def test_a_path_its_bytes_and_its_array_agree(predictor, images):
    path = images[0]
    forms = (str(path), path.read_bytes(), np.asarray(Image.open(path)))
    assert all(predictor.predict(form) == predictor.predict(path) for form in forms)


def test_a_batch_changes_no_answer(predictor, images):
    alone = [predictor.predict(image) for image in images]
    together = predictor.predict_many(images)
    np.testing.assert_allclose(probabilities(together), probabilities(alone), atol=1e-5)


def test_the_samples_give_the_measures(predictor, images):
    answer = predictor.predict(images[0], samples=True)
    assert np.shape(answer.samples) == (2, 5, 3)
    again = measure(np.array(answer.samples))
    assert answer.uncertainty.epistemic == pytest.approx(again.epistemic)
    assert answer.uncertainty.epistemic > 0
    assert probabilities([answer])[0] == pytest.approx(again.probabilities)


def test_a_bad_image_fails_alone(predictor, images):
    good = images[0].read_bytes()
    answers = list(predictor.predict_many([b"", good, good[:200], b"words", good]))
    assert [isinstance(answer, ImageError) for answer in answers] == [1, 0, 1, 1, 0]
    with pytest.raises(ImageError, match="empty"):
        predictor.predict(b"")


def test_an_endless_source_is_read_lazily_and_may_reuse_its_buffer(predictor, images):
    def frames():
        buffer = np.empty((48, 48), np.uint8)
        for path in itertools.cycle(images):
            buffer[:] = Image.open(path)
            yield buffer

    found = itertools.islice(predictor.predict_many(frames()), len(images))
    np.testing.assert_allclose(probabilities(found), probabilities(predictor.predict_many(images)))


def test_noise_is_unfamiliar(predictor):
    answer = predictor.predict(np.random.default_rng(0).integers(0, 256, (48, 48), np.uint8))
    assert answer.decision == "refer"
    assert "unfamiliar_image" in answer.reasons
    assert answer.novelty > 1


@pytest.mark.parametrize(
    ("field", "message"), [("logits", "does not reproduce"), ("fingerprint", "other weights")]
)
def test_a_backend_that_strays_is_refused(predictor, field, message):
    class Straying(EmbeddedBackend):
        def run(self, pixels, timeout=None):
            outputs = super().run(pixels)
            return replace(outputs, **{field: getattr(outputs, field) + 1})

    with pytest.raises(ReleaseError, match=message):
        Predictor(predictor.release, backend=Straying(predictor.release.graph("bound.onnx")))


def test_predicting_loads_nothing_heavy(repository, images):
    program = (
        "import sys, dropweights.cli, dropweights.server.lifecycle\n"
        "dropweights.Predictor(sys.argv[1]).predict(sys.argv[2])\n"
        "print(*{'torch', 'scipy', 'sklearn', 'matplotlib', 'onnx'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, repository / "shapes", images[0]]
    assert subprocess.run(command, capture_output=True, check=True).stdout.strip() == b""
