import json
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread
from typer.testing import CliRunner

from dropweights import Client
from dropweights.cli import app
from tests.monitoring.feedback.logs import write_log
from tests.monitoring.site import files, picture, records, write_key
from tests.server.rig import embedded
from tests.shapes import CLASSES

FIRST_FORMAT = """time caller method request_id image_sha256 frame model version release_sha256
    label probabilities uncertainty score threshold novelty decision reasons"""


@pytest.fixture(scope="module")
def site(repository, tmp_path_factory):
    """Two replicas' logs, their key, and for each patient the ids and the answer."""
    folder, random, cases = tmp_path_factory.mktemp("site"), np.random.default_rng(0), []
    key, logs = write_key(folder), [folder / "a.jsonl", folder / "b.jsonl"]
    for log in logs:
        with (
            embedded(repository=repository, audit_log=str(log), audit_key=key) as server,
            Client(server.address) as client,
        ):
            for _ in range(15):
                number = len(cases)
                (file,) = files(
                    [picture(random)], f"MRN-{number}", StudyInstanceUID=f"1.2.{number}"
                )
                answer, header = client.predict("shapes", file), dcmread(BytesIO(file))
                tags = "PatientID", "StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID"
                ids = {it: header.get(it) for it in tags} | {"answer_id": answer.answer_id}
                cases.append((ids | {"image_sha256": records(log)[-1]["image_sha256"]}, answer))
    return logs, key, cases


def monitor(logs, cases, column, folder, *more, wrong=False):
    rows = [f"{ids[column]},{CLASSES[CLASSES.index(it.label) - wrong]}" for ids, it in cases]
    (labels := folder / "labels.csv").write_text("\n".join([f"{column},label", *rows]))
    arguments = ["monitor", "--audit-log", *logs, "--labels", labels, *more]
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_served_answers_join_by_every_id(site, tmp_path):
    logs, key, cases = site
    accepted = sum(it.decision == "accept" for _, it in cases)
    for column in cases[0][0]:
        done = monitor(logs, cases, column, tmp_path, "--audit-key", key, "--json")
        (version,) = json.loads(done.output)["versions"]
        check = version["total"]["checks"][0]
        assert (done.exit_code, check["errors"], check["cases"]) == (0, 0, accepted)
        assert version["total"]["coverage"] == accepted / 30
        assert version["shifts"][0]["cases"] == 30


def test_a_broken_limit_fails_and_the_page_names_nobody(site, tmp_path):
    logs, key, cases = site
    page = tmp_path / "report.html"
    done = monitor(
        logs, cases, "PatientID", tmp_path, "--audit-key", key, "--report", page, wrong=True
    )
    assert done.exit_code == 3
    for text in (done.output, page.read_text()):
        assert "shapes version 1 broke its 5% error limit." in text
        assert "MRN" not in text


def test_lines_of_the_first_format_take_their_limits_from_the_release(site, repository, tmp_path):
    logs, _, cases = site
    lines = [{name: it[name] for name in FIRST_FORMAT.split()} for it in records(logs[0])]
    arguments = [write_log(tmp_path / "old.jsonl", lines)], cases[:15], "image_sha256", tmp_path
    assert monitor(*arguments, "--repository", repository, wrong=True).exit_code == 3
    verdict = json.loads(monitor(*arguments, "--json").output)["verdict"]
    assert verdict["headline"].startswith("No limit could be checked")
    assert "--repository" in verdict["warnings"][0]
