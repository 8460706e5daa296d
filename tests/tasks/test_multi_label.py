import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import bernoulli

from dropweights import Client, Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.datasets.examples import read_examples
from dropweights.datasets.findings import Findings
from dropweights.errors import InputError
from dropweights.release.manifest import Target
from dropweights_export.nn.layers import using_masks
from tests.findings import FINDINGS
from tests.serving import cli, serving


@pytest.fixture(scope="module")
def model(findings_repository):
    return Predictor("findings", repository=findings_repository)


@pytest.fixture(scope="module")
def split(findings):
    examples = read_examples(findings, task="multi-label")
    return lambda name: [example for example in examples if example.split == name]


def pytorch_passes(network, model, paths):
    """[images, passes, findings]: sigmoids under the release's own masks."""
    pixels = torch.tensor(np.array([model.prepare(path).pixels for path in paths])) / 255
    (masks,), passes = model.release.masks().values(), []
    for mask in torch.tensor(masks):
        with torch.no_grad(), using_masks(network, [mask]):
            passes.append(torch.sigmoid(network(pixels) / model.manifest.temperature))
    return torch.stack(passes, dim=1).numpy()


def test_every_interface_gives_pytorchs_sigmoids(
    model, findings_network, findings_repository, split
):
    paths = [example.path for example in split("test")[:12]]
    passes = pytorch_passes(findings_network, model, paths)
    local = list(model.predict_many(paths, samples=True))
    with serving("--repository", findings_repository) as it, Client(it.address) as client:
        remote = list(client.predict_many("findings", paths, samples=True))
    printed = cli("predict", "--model", findings_repository / "findings", "--json", *paths).stdout

    for one, other, line, expected in zip(local, remote, printed.splitlines(), passes, strict=True):
        np.testing.assert_allclose(one.samples[0], expected, atol=1e-4)
        mean = pytest.approx(expected.mean(axis=0), abs=1e-4)
        for answer in (one, other):
            assert [answer.findings[name].probability for name in FINDINGS] == mean
        assert [json.loads(line)["findings"][name]["probability"] for name in FINDINGS] == mean
        assert (other.label, other.decision) == (one.label, one.decision)
        assert (other.certificate, other.release) == (one.certificate, one.release)
        entropies = [it.uncertainty.entropy for it in one.findings.values()]
        assert entropies == pytest.approx(bernoulli(expected.mean(axis=0)).entropy(), abs=1e-4)
        assert one.score == one.uncertainty.entropy == max(entropies)


def test_an_answer_is_accepted_only_if_every_finding_is(model, split):
    examples = split("test")
    answers = list(model.predict_many(example.path for example in examples))
    for example, answer in zip(examples, answers, strict=True):
        each = {finding.decision for finding in answer.findings.values()}
        assert (answer.decision == "accept") == (each == {"accept"})
        if answer.decision == "accept":
            assert answer.label == ("|".join(sorted(example.findings.present)) or "No Finding")
    assert 70 < sum(answer.decision == "accept" for answer in answers) < 100
    assert answers[0].certificate.miss_caps == dict.fromkeys(FINDINGS, 0.25)


def test_a_finding_with_too_few_known_cases_is_uncertified_alone(model, split, tmp_path):
    def without_ring(example):
        present = example.findings.present - {"Ring"}
        return replace(example, findings=Findings(present, frozenset({"Bar", "Disc"}) - present))

    known, unknown = split("calibration")[:20], map(without_ring, split("calibration")[20:])
    target = Target(sensitivity={"Disc": 0.9})
    release = recalibrate(
        model.release, [*known, *unknown], tmp_path, calibration_set="site", target=target
    )
    certificate = release.manifest.certificate
    assert certificate.findings["Ring"].cases <= 20 < certificate.findings["Bar"].cases
    assert certificate.operating_points["Disc"].specificity == 1
    answers = list(Predictor(release).predict_many(it.path for it in split("test")[:20]))
    assert all("not_certified" in it.findings["Ring"].reasons for it in answers)
    assert all(it.decision == "refer" for it in answers)
    assert sum(it.findings["Bar"].decision == "accept" for it in answers) > 12
    assert answers[0].certificate.uncertified_findings == ["Ring"]
    assert b"Ring: not certified" in release.read("MODEL_CARD.md")


def test_joined_findings_are_not_taken_for_a_class(predictor, findings, tmp_path):
    with pytest.raises(InputError, match="use the task multi-label"):
        recalibrate(
            predictor.release,
            read_examples(findings),
            tmp_path,
            calibration_set="",
            target=Target(),
        )
