import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.calibration.recalibration import recalibrate
from dropweights.cli import app
from dropweights.datasets.examples import read_examples
from dropweights.datasets.splits import split_groups
from dropweights.errors import InputError
from dropweights.evaluation.scoring import score
from dropweights.release.manifest import Target
from dropweights.release.repository import find_release, versions
from tests.serving import cli
from tests.shapes import write_shapes


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("site"), {"calibration": 420}, seed=1)


@pytest.fixture
def attempt(predictor, tmp_path):
    def run(examples, independent=False, **target):
        return recalibrate(
            predictor.release,
            examples,
            tmp_path / "repository",
            calibration_set="site",
            target=Target(**target),
            independent=independent,
        )

    return run


def test_the_command_writes_the_next_version(site, repository, tmp_path):
    to = shutil.copytree(repository, tmp_path / "repository")
    done = cli(
        *("calibrate", "--model", to / "shapes", "--data", site, "--to", to, "--passes", 8),
        *(
            "--alpha",
            0.04,
            "--confidence",
            0.9,
            "--measure",
            "epistemic",
            "--set-name",
            "St Elsewhere",
        ),
        *("--miss-cap", "Ring=0.1", "--cost", "ring=2"),
    )
    assert done.returncode == 0, done.stderr
    assert "With 90% confidence, at most 4%" in done.stdout
    predictor = Predictor("shapes", repository=to)
    assert predictor.manifest.certificate.target == Target(
        alpha=0.04, delta=0.1, measure="epistemic", miss_caps={"ring": 0.1}, costs={"ring": 2}
    )
    answer = predictor.predict(next(site.glob("ring/*")), samples=True)
    assert (answer.version, np.shape(answer.samples)) == (2, (2, 8, 3))
    assert (answer.certificate.cases, answer.certificate.calibration_set) == (315, "St Elsewhere")


def test_the_certificate_counts_what_the_served_rule_does(site, attempt, tmp_path):
    examples = read_examples(site)
    for row in range(1, 150, 6):
        noise = np.random.default_rng(row).integers(0, 256, (48, 48), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{row}.png")
        examples[row] = replace(examples[row], path=tmp_path / f"{row}.png")
    release = attempt(examples)

    parts = split_groups(examples, [0.25], seed=0)
    certifying = [example for example, part in zip(examples, parts, strict=True) if part]
    served = score(Predictor(release), certifying)
    cases = served.observed.sample.cases.draw(served.decisions.eligible)
    certificate, wrong = release.manifest.certificate, served.wrong
    assert (served.decisions.novelty[cases] > 1).sum() >= 5
    assert certificate.accepted == served.accepted[cases].sum()
    assert certificate.errors == (served.accepted & wrong)[cases].sum()
    assert certificate.images_accepted == served.accepted.sum()
    assert served.seen.all()


def test_a_model_that_is_often_wrong_there_refers_everything(site, attempt):
    examples = read_examples(site)
    noisy = [replace(e, label="disc") if row % 4 == 0 else e for row, e in enumerate(examples)]
    release = attempt(noisy)
    assert "a limit of 5% needs fewer errors" in release.manifest.certificate.shortfall
    assert release.manifest.temperature > 1
    answer = Predictor(release).predict(examples[0].path)
    assert (answer.decision, answer.certificate.certified) == ("refer", False)
    assert "Cannot certify" in release.read("MODEL_CARD.md").decode()


def test_a_failure_outranks_a_certified_version_only_if_asked(site, repository, tmp_path):
    to = shutil.copytree(repository, tmp_path / "live")
    rows = (site / "manifest.csv").read_text().splitlines()
    rows[1::4] = [row.replace(",ring,", ",disc,") for row in rows[1::4]]
    (site / "noisy.csv").write_text("\n".join(rows))
    command = ["calibrate", "--model", "shapes", "--data", str(site / "noisy.csv"), "--to", str(to)]

    refused = CliRunner().invoke(app, command)
    assert isinstance(refused.exception, InputError)
    assert "Nothing was written" in str(refused.exception)
    assert versions(to / "shapes") == [1]
    assert "Cannot certify" in CliRunner().invoke(app, [*command, "--allow-uncertified"]).stdout
    # Now there is no certificate to lose.
    assert CliRunner().invoke(app, command).exit_code == 0
    assert versions(to / "shapes") == [1, 2, 3]


def test_a_shortfall_names_images_that_no_threshold_would_accept(site, attempt, tmp_path):
    examples = read_examples(site)[:120]
    for row, example in enumerate(examples):
        noise = np.random.default_rng(row).integers(0, 256, (48, 48), np.uint8)
        Image.fromarray(noise).save(tmp_path / f"{row}.png")
        examples[row] = replace(example, path=tmp_path / f"{row}.png")
    certificate = attempt(examples).manifest.certificate
    assert f"{certificate.cases} of them unfamiliar" in certificate.shortfall


def test_a_training_image_is_refused_even_in_another_format(site, shapes, attempt, tmp_path):
    examples = read_examples(site)
    for number, example in enumerate(read_examples(shapes)[:10]):
        Image.open(example.path).save(tmp_path / f"{number}.bmp")
        examples.append(replace(example, path=tmp_path / f"{number}.bmp"))
    with pytest.raises(InputError, match=r"seen in training.*\.bmp"):
        attempt(examples)
    assert not (tmp_path / "repository").exists()


def test_ungrouped_images_need_the_users_word(site, attempt):
    examples = [replace(example, group=None) for example in read_examples(site)]
    with pytest.raises(InputError, match="--independent"):
        attempt(examples)
    assert not attempt(examples, independent=True).manifest.certificate.grouped


def test_copies_are_not_independent_cases(site, attempt):
    few = [replace(example, group=None) for example in read_examples(site)[:30]]
    with pytest.raises(InputError, match="from 30 patients"):
        attempt(few * 10, independent=True)


def test_what_is_lacking_is_named(site, attempt):
    examples = read_examples(site)
    with pytest.raises(InputError, match=r"from 0 ring patients.*ring=none"):
        attempt([example for example in examples if example.label != "ring"])
    with pytest.raises(InputError, match=r"needs 59 error-free cases.*79 patients"):
        attempt(examples[:60])
    with pytest.raises(InputError, match="140 ring patients"):
        attempt(examples, miss_caps={"ring": 0.01})
    with pytest.raises(InputError, match="no class 'star'"):
        attempt(examples, costs={"star": 2})


def test_a_name_follows_on_from_the_model_that_it_will_outrank(site, repository, tmp_path):
    own = shutil.copytree(repository / "shapes", tmp_path / "models" / "brain-mri")
    done = cli("calibrate", "--model", "brain-mri", "--data", site, "--to", own.parent)
    assert done.returncode == 0, done.stderr
    answer = Predictor("brain-mri", repository=own.parent).predict(next(site.glob("ring/*")))
    assert (answer.model, answer.version, answer.label) == ("brain-mri", 2, "ring")
    assert list(own.parent.iterdir()) == [own]


def test_a_patient_column_groups_images(site, tmp_path):
    text = (site / "manifest.csv").read_text().replace("group", "Patient_ID", 1)
    (site / "patients.csv").write_text(text)
    assert read_examples(site / "patients.csv") == read_examples(site)


def test_the_order_of_rows_changes_nothing(site, attempt):
    examples, rng = read_examples(site)[:160], np.random.default_rng(0)
    orders = (rng.permutation(len(examples)) for _ in range(20))
    found = [attempt([examples[row] for row in order]).manifest.certificate for order in orders]
    assert found[0].certified
    assert all(certificate == found[0] for certificate in found)


def test_caps_are_set_and_waived_one_class_at_a_time(site, repository, tmp_path):
    to = shutil.copytree(repository, tmp_path / "live")
    command = ["calibrate", "--model", "shapes", "--data", str(site), "--to", str(to)]

    def caps(*options):
        done = CliRunner().invoke(app, [*command, *(f"--miss-cap={it}" for it in options)])
        stated = find_release("shapes", repository=to).manifest.summary()
        assert ("No miss cap covers disc" in done.stdout) == (stated.waived == ["disc"])
        return stated.miss_caps

    assert caps("ring=0.1") == {"disc": 0.25, "ring": 0.1, "square": 0.25}
    assert caps("DISC=None") == {"ring": 0.1, "square": 0.25}
    assert caps("none") == {"disc": 0.25, "ring": 0.25, "square": 0.25}


def test_screening_is_reported_and_served(site, repository, tmp_path):
    options = ["--sensitivity", "ring=0.9", "--prevalence", "ring=0.02", "--to", str(tmp_path)]
    command = ["calibrate", "--model", str(repository / "shapes"), "--data", str(site), *options]
    said = CliRunner().invoke(app, command).stdout
    assert "sensitivity for ring is at least 90%" in said
    assert "specificity 100.0%" in said
    assert "At a prevalence of 2.0%, PPV" in said
    answers = list(Predictor(tmp_path / "shapes").predict_many(sorted(site.glob("ring/*"))))
    assert 0.9 <= np.mean([answer.label == "ring" for answer in answers]) < 1
    assert all(answer.label == "ring" for answer in answers if answer.decision == "accept")
    assert answers[0].certificate.prevalence == {"ring": 0.02}


def test_a_renamed_copy_grows_under_its_own_name(site, repository, tmp_path):
    own = shutil.copytree(repository / "shapes", tmp_path / "site-a")
    command = ["calibrate", "--model", str(own / "1"), "--data", str(site), "--to", str(tmp_path)]
    assert CliRunner().invoke(app, command).exit_code == 0
    assert (list(tmp_path.iterdir()), versions(own)) == ([own], [1, 2])


def test_a_network_that_always_says_normal_accepts_nothing(tmp_path):
    import torch
    from torch import nn

    from dropweights_export import convert, export_network

    examples = read_examples(write_shapes(tmp_path, {"all": 900}))
    kept = [it for it in examples if it.label != "ring"]
    kept += [it for it in examples if it.label == "ring"][:22]
    rows = (f"{it.path},{'sick' if it.label == 'ring' else 'normal'},{it.group}" for it in kept)
    (tmp_path / "rare.csv").write_text("\n".join(["path,label,group", *rows]))
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(1, 4, 3, 2), nn.ReLU(), nn.Flatten(), nn.Linear(196, 2))
    network[3].bias.data = torch.tensor([3.0, -3.0])
    release = export_network(
        convert(network, "3", rate=0.2, shape=(1, 16, 16)),
        tmp_path / "models",
        name="lazy",
        classes=["normal", "sick"],
        size=16,
        mean=0,
        std=1,
        trained_on=None,
        held_out=tmp_path / "rare.csv",
    )
    assert "no case of sick was accepted" in release.manifest.certificate.shortfall
    answers = Predictor(release).predict_many(example.path for example in kept[::20])
    assert {answer.decision for answer in answers} == {"refer"}
