import shutil

import pytest

from dropweights import Client, Predictor
from dropweights.errors import InputError, ReleaseError, UnknownModelError
from dropweights.monitoring import observed
from dropweights.release.manifest import Certificate
from dropweights.release.promotion import promote, roll_back
from dropweights.release.repository import PROMOTED, find_release, live_version
from dropweights.release.triton_staging import stage
from tests.monitoring.drift.test_live import run
from tests.release.test_releases import write_again
from tests.server.rig import embedded, under_load
from tests.server.test_life_cycle import add_version
from tests.server.test_triton_link import triton  # noqa: F401
from tests.triton.real import until


@pytest.fixture
def copy(repository, tmp_path, monkeypatch):
    """Version 1 has been promoted."""
    monkeypatch.setattr(observed, "POLL_SECONDS", 0.05)
    copy = shutil.copytree(repository, tmp_path / "repository")
    run("promote", "--repository", copy, "--model", "shapes", "--version", 1)
    return copy


def test_staging_promotion_and_rollback_under_load(copy, images):
    shutil.copytree(copy / "shapes", copy / "other", ignore=shutil.ignore_patterns(PROMOTED))
    with (
        embedded(repository=copy) as server,
        Client(server.address, retries=0) as client,
        under_load(client, images) as progress,
    ):
        write_again(find_release("other", 1, copy), copy)
        add_version(copy)
        until(lambda: client.models()[1].versions == [1, 2])
        assert client.predict("shapes", images[0], version=2).version == 2
        assert server.metric("dropweights_decisions_total", version="2") == 1
        assert progress() == {1}
        assert Predictor("shapes", repository=copy).manifest.version == 1

        run("promote", "--repository", copy, "--model", "shapes", "--version", 2)
        until(lambda: progress() == {2})
        assert "Version 1 of shapes" in run("rollback", "--repository", copy, "--model", "shapes")
        until(lambda: progress() == {1})
        assert [it.version for it in client.models()] == [1, 1]
        assert server.metric("dropweights_reloads_total", outcome="failed") == 0


def test_a_pin_outranks_a_promotion(copy, images):
    add_version(copy)
    with embedded(repository=copy, pin="shapes=2") as server, Client(server.address) as client:
        assert client.predict("shapes", images[0]).version == 2


def test_what_is_refused_changes_nothing(copy):
    folder = copy / "shapes"
    write_again(find_release("shapes", 1, copy), copy, certificate=Certificate())
    add_version(copy)
    (folder / "3" / "masks.npz").write_bytes(b"")
    for version, error in ((2, InputError), (3, ReleaseError), (4, UnknownModelError)):
        with pytest.raises(error):
            promote(folder, version)
    promote(folder, 1)
    with pytest.raises(InputError, match="no earlier promotion"):
        roll_back(folder)
    assert live_version(folder) == 1
    assert promote(folder, 2, allow_uncertified=True).manifest.version == live_version(folder) == 2


@pytest.mark.parametrize("content", ["", "two", "9"])
def test_a_bad_record_never_makes_the_newest_live(copy, tmp_path, images, content):
    add_version(copy)
    with embedded(repository=copy) as server, Client(server.address) as client:
        (copy / "shapes" / PROMOTED).write_text(content)
        until(lambda: server.metric("dropweights_reloads_total", outcome="failed"))
        assert client.predict("shapes", images[0]).version == 1
    with pytest.raises((ReleaseError, UnknownModelError)):
        find_release("shapes", repository=copy)
    with pytest.raises(ReleaseError):
        stage(copy, tmp_path / "staged", False, {}, print)


def test_a_promotion_waits_until_triton_has_the_version(
    triton,  # noqa: F811
    copy,
    images,
    tmp_path,
    monkeypatch,
):
    monkeypatch.setattr(observed, "RETRY_SECONDS", 0.2)
    stage(copy, staged := tmp_path / "staged", False, {}, print)
    triton.start(staged, "--model-control-mode=explicit", "--load-model=shapes")
    with embedded(repository=copy, triton=triton.address) as it, Client(it.address) as client:
        add_version(copy)
        promote(copy / "shapes", 2)
        until(lambda: it.metric("dropweights_reloads_total", outcome="failed"))
        assert client.predict("shapes", images[0]).version == 1
        stage(copy, staged, False, {}, print)
        triton.client.load_model("shapes", client_timeout=60)
        until(lambda: client.predict("shapes", images[0]).version == 2)
        roll_back(copy / "shapes")
        until(lambda: client.predict("shapes", images[0]).version == 1)
