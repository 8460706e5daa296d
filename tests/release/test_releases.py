import hashlib
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dropweights import Predictor
from dropweights.backends.embedded import EmbeddedBackend
from dropweights.errors import InputError, ReleaseError, UnknownModelError
from dropweights.release import store
from dropweights.release.binding import bind
from dropweights.release.manifest import MaskedLayer
from dropweights.release.masks import draw_masks, pack_masks, unpack_masks
from dropweights.release.repository import find_release, versions
from dropweights.release.writer import Contents, write_release
from tests.requirements import need_program


@pytest.fixture
def copy(repository, tmp_path):
    return shutil.copytree(repository, tmp_path / "repository")


def write_again(release, repository, **changes):
    graphs = bind(release.graph(store.EXPLICIT_GRAPH), release.masks())
    return write_release(
        repository, release.manifest.model_copy(update=changes), holding(release, graphs)
    )


def holding(release, graphs):
    kept = release.novelty(), release.seen(), release.reference()
    return Contents(graphs, EmbeddedBackend(graphs.bound), *kept)


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.floats(0, 0.99), st.integers(2, 5))
def test_masks_survive_packing_and_more_passes_extend_fewer(shape, rate, passes):
    layers = [MaskedLayer(name=n, shape=shape, rate=rate, granularity="weight") for n in "ab"]
    masks, more = draw_masks(layers, passes, 0), draw_masks(layers, passes + 3, 0)
    np.testing.assert_equal(unpack_masks(pack_masks(masks), layers), masks)
    np.testing.assert_equal({name: mask[:passes] for name, mask in more.items()}, masks)


def test_masks_drop_their_rate():
    layer = MaskedLayer(name="a", shape=(100, 100), rate=0.3, granularity="weight")
    assert draw_masks([layer], 10, 0)["a"].mean() == pytest.approx(0.7, abs=0.005)


def test_the_bound_graph_follows_from_the_explicit_graph_and_the_masks(predictor):
    release = predictor.release
    graphs = bind(release.graph(store.EXPLICIT_GRAPH), release.masks())
    assert graphs.bound == release.graph(store.BOUND_GRAPH)
    assert graphs.fingerprint == release.manifest.fingerprint


def test_a_release_names_no_patient_and_no_path(predictor, shapes):
    for path in predictor.release.folder.iterdir():
        assert b"patient-" not in path.read_bytes()
        assert str(shapes.parent).encode() not in path.read_bytes()


def test_sha256sum_reads_the_checksums(predictor):
    command = [need_program("sha256sum"), "--check", store.CHECKSUMS]
    done = subprocess.run(command, cwd=predictor.release.folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("OK")) == (0, len(store.FILES))


@pytest.mark.parametrize("name", [*store.FILES, store.CHECKSUMS])
@pytest.mark.parametrize("lost", [False, True])
def test_any_damaged_or_lost_file_is_refused(copy, name, lost):
    path = copy / "shapes" / "1" / name
    path.unlink() if lost else path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ReleaseError, match="damaged"):
        Predictor("shapes", repository=copy)


def test_a_later_format_is_refused(copy):
    folder = copy / "shapes" / "1"
    old = (folder / store.MANIFEST).read_bytes()
    new = old.replace(b'"format_version": 2', b'"format_version": 99')
    (folder / store.MANIFEST).write_bytes(new)
    sums = (folder / store.CHECKSUMS).read_text()
    digests = (hashlib.sha256(content).hexdigest() for content in (old, new))
    (folder / store.CHECKSUMS).write_text(sums.replace(*digests))
    with pytest.raises(ReleaseError, match="newer version"):
        Predictor(folder)


def test_writing_adds_a_version_and_leaves_the_old_alone(copy):
    first = find_release("shapes", repository=copy)
    assert write_again(first, copy).manifest.version == 2
    assert find_release("shapes", repository=copy).manifest.version == 2
    assert find_release("shapes", 1, copy).manifest == first.manifest
    assert find_release(copy / "shapes").manifest.version == 2
    assert find_release(copy / "shapes" / "1").manifest.version == 1


def test_a_failed_write_leaves_nothing(copy, monkeypatch):
    def full(descriptor):
        raise OSError("no space left")

    before, release = sorted(copy.rglob("*")), find_release("shapes", repository=copy)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="no space"):
        write_again(release, copy)
    assert sorted(copy.rglob("*")) == before


def test_a_name_keeps_its_classes(copy):
    with pytest.raises(InputError, match="other classes"):
        write_again(find_release("shapes", repository=copy), copy, classes=("a", "b", "c"))
    assert versions(copy / "shapes") == [1]


def test_unknown_names_and_versions_say_what_there_is(repository):
    with pytest.raises(UnknownModelError, match="one of: shapes"):
        find_release("shape", repository=repository)
    with pytest.raises(UnknownModelError, match="it has 1"):
        find_release("shapes", 2, repository)


def test_a_renumbered_release_is_refused(copy):
    (copy / "shapes" / "1").rename(copy / "shapes" / "7")
    with pytest.raises(ReleaseError, match="holds version 1"):
        find_release("shapes", repository=copy)


def test_the_weights_are_stored_once(predictor):
    release = predictor.release
    stored = sum(len(release.read(name)) for name in (store.EXPLICIT_GRAPH, store.WEIGHTS))
    assert stored == pytest.approx(len(release.graph(store.EXPLICIT_GRAPH)), rel=0.05)
    shared = len(release.graph(store.BOUND_GRAPH)) - len(release.read(store.BOUND_GRAPH))
    assert shared == pytest.approx(len(release.read(store.WEIGHTS)), rel=0.05)


def test_a_removed_versions_number_is_not_given_out_again(copy, images):
    first = find_release("shapes", repository=copy)
    shutil.rmtree(write_again(first, copy).folder)
    third = write_again(first, copy)
    assert versions(copy / "shapes") == [1, 3]
    hashes = [Predictor(release).predict(images[0]).release for release in (first, third)]
    listing = (third.folder / store.CHECKSUMS).read_bytes()
    assert hashes[0] != hashes[1] == hashlib.sha256(listing).hexdigest()


def test_racing_writers_take_turns_and_clear_a_killed_ones_draft(copy):
    first = find_release("shapes", repository=copy)
    (copy / "shapes" / ".draft-killed" / "release").mkdir(parents=True)
    with ThreadPoolExecutor(4) as pool:
        written = list(pool.map(lambda _: write_again(first, copy), range(4)))
    assert sorted(release.manifest.version for release in written) == [2, 3, 4, 5]
    assert not list(copy.glob("*/.draft*"))
