from contextlib import contextmanager
from itertools import cycle, islice

import numpy as np
import pytest
from typer.testing import CliRunner

from dropweights import Client
from dropweights.cli import app
from dropweights.errors import InputError
from dropweights.monitoring import observed
from dropweights.release.promotion import promote
from tests.monitoring.site import files, hash_of, patients, picture
from tests.requirements import ROOT
from tests.server.rig import embedded
from tests.server.test_life_cycle import add_version, copy  # noqa: F401
from tests.triton.real import until


@pytest.fixture
def start(repository, monkeypatch):
    monkeypatch.setattr(observed, "POLL_SECONDS", 0.05)

    @contextmanager
    def started(**settings):
        with embedded(**{"repository": repository} | settings) as it, Client(it.address) as client:
            yield it, client

    return started


def suspended(client, scanner="new"):
    answer = client.predict("shapes", next(patients(1, scanner, seed=9)))
    assert (answer.decision == "refer") == bool(answer.reasons)
    return "population_shift" in answer.reasons


def shift(client):
    return list(client.predict_many("shapes", patients(60, "new", shifted=True)))


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output


def test_a_suspension_is_shared_outlasts_a_restart_and_is_lifted(start, tmp_path):
    state, scanner = tmp_path / "state", hash_of("new")
    with start(state_dir=state) as (server, client), start(state_dir=state) as (_, other):
        list(client.predict_many("shapes", patients(60, seed=1)))
        assert not suspended(client)
        assert "population_shift" in shift(client)[-1].reasons
        assert not suspended(client, "old")
        until(lambda: suspended(other))
        series = client.predict_series(
            "shapes", files([picture(np.random.default_rng(0))] * 3, "P", "new")
        )
        assert all("population_shift" in it.reasons for it in (series, *series.slices))
        assert server.metric("dropweights_shift_suspended") == 1
        assert server.metric("dropweights_shift_suspended", version="1", scanner=scanner) == 1
    assert not any(b"MRN" in it.read_bytes() for it in state.rglob("*") if it.is_file())

    with start(state_dir=state) as (_, client):
        assert suspended(client)
        listing = run("shifts", "--state-dir", state)
        assert f"scanner {scanner}: SHIFTED since" in listing
        assert f"scanner {hash_of('old')}: no shift" in listing
        with pytest.raises(InputError, match="no alarm"):
            run("shifts", "--state-dir", state, "--model", "shapes", "--lift", hash_of("old"))
        run("shifts", "--state-dir", state, "--model", "shapes", "--lift", scanner)
        until(lambda: not suspended(client))


def test_a_new_version_starts_afresh_and_the_old_one_stays_suspended(start, copy):  # noqa: F811
    promote(copy / "shapes", 1)
    with start(repository=copy) as (_, client):
        shift(client)
        add_version(copy)
        promote(copy / "shapes", 2)
        until(lambda: not suspended(client))
        promote(copy / "shapes", 1)
        until(lambda: suspended(client))


def test_on_drift_alert_only_alerts(start, caplog):
    with start(on_drift="alert") as (server, client):
        assert not any("population_shift" in it.reasons for it in shift(client))
        assert server.metric("dropweights_shift_alarm", unit="patients") == 1
        assert server.metric("dropweights_shift_suspended") == 0
        until(lambda: "has shifted; its answers are unchanged" in caplog.text)


def test_what_is_no_sample_of_patients_suspends_nothing(start):
    random = np.random.default_rng(0)
    odd = [picture(random, shifted=True) for _ in range(300)]
    localisers = (
        files([it], f"L{n}", "new", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])[0]
        for n, it in enumerate(odd[:40])
    )
    with start() as (server, client):
        for images in (
            files(odd, "one patient", "new"),
            islice(cycle(patients(20, "new", shifted=True)), 100),
            localisers,
            odd[:40],
        ):
            answers = list(client.predict_many("shapes", images))
            assert not any("population_shift" in it.reasons for it in answers)
        assert server.metric("dropweights_shift_alarm") == 1
        assert server.metric("dropweights_shift_alarm", scanner="unknown", unit="images") == 1

        named = [client.predict("shapes", it, patient_id=f"{n}") for n, it in enumerate(odd[:50])]
        assert "population_shift" in named[-1].reasons


def test_a_release_without_reference_scores_is_served_untested(start):
    with start(repository=ROOT / "tests" / "stored" / "releases-1") as (server, client):
        assert not any("population_shift" in it.reasons for it in shift(client))
        assert server.metric("dropweights_shift_tested") == 0


def test_an_unusable_state_folder_stops_the_start(start, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="--state-dir"), start(state_dir=tmp_path / "file"):
        pass


def test_a_scanner_is_named_from_its_files(tmp_path):
    (tmp_path / "scan.dcm").write_bytes(next(patients(1, "new")))
    assert run("scanners", tmp_path) == f"{hash_of('new')}  Acme / new\n"
