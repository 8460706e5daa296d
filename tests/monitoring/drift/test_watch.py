import msgspec
import numpy as np
import pytest

from dropweights.errors import InputError
from dropweights.monitoring.drift import watch as limits
from dropweights.monitoring.drift.state import StateFile
from dropweights.monitoring.drift.tracker import Tracker
from dropweights.monitoring.drift.watch import QUIET_SECONDS, Sighting, Watch

HIGH = (0.99, 0.99, 0.99)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def sighting(random, patient, ranks=None, scanner="a", decisive=True):
    ranks = ranks or tuple(random.random(3).tolist())
    return Sighting(0.0, scanner, patient, int(random.integers(2**48)), ranks, 170, decisive)


def watched(sightings):
    watch = Watch()
    for each in sightings:
        watch.see(each)
    watch.settle(QUIET_SECONDS)
    return watch


def test_a_patient_counts_once_however_many_slices_come(random):
    watch = watched(sighting(random, 1, HIGH) for _ in range(300))
    watch.see(sighting(random, 1, HIGH))
    watch.settle(2 * QUIET_SECONDS)
    assert watch.scanners["a"].patients.counted == 1
    assert not watch.scanners["a"].alerted


@pytest.mark.parametrize("at_once", [1, 8, 16, 25])
def test_odd_first_slices_do_not_stand_for_their_patients(random, at_once):
    watch = watched(
        sighting(random, wave * at_once + patient, HIGH if index == 0 else None)
        for wave in range(400 // at_once)
        for index in range(40)
        for patient in range(at_once)
    )
    assert watch.scanners["a"].patients.counted == 400
    assert not watch.scanners["a"].alerted


def test_each_slice_is_as_likely_to_be_drawn(random):
    drawn = []
    for _ in range(600):
        watch = Watch()
        for index in range(3):
            watch.see(sighting(random, 1, (index, 0, 0)))
        drawn.append(watch.waiting[1].ranks[0])
    assert np.bincount(drawn) == pytest.approx([200] * 3, abs=40)


def test_only_known_patients_of_a_decisive_test_suspend(random):
    watch = watched(
        each
        for n in range(40)
        for each in (
            sighting(random, n, HIGH, "shifted"),
            sighting(random, 100 + n, None, "sound"),
            sighting(random, None, HIGH, "no ids"),
            sighting(random, 200 + n, HIGH, "few cases", decisive=False),
        )
    )
    assert [name for name, it in watch.scanners.items() if it.shifted] == ["shifted"]
    assert [name for name, it in watch.scanners.items() if not it.alerted] == ["sound"]


def test_memory_is_bounded_and_no_alarm_is_forgotten(random, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PATIENTS", 100)
    monkeypatch.setattr(limits, "MAX_SCANNERS", 5)
    shifted = [sighting(random, n, HIGH) for n in range(40)]
    watch = watched([*shifted, *(sighting(random, n, None, str(n)) for n in range(40, 1000))])
    assert len(watch.counted) <= 100
    assert len(watch.scanners) == 5
    assert watch.scanners["a"].shifted


def test_replicas_run_one_test_between_them(random, tmp_path):
    replicas = [Tracker(StateFile(tmp_path / "1-a.json")) for _ in range(3)]
    for patient in range(6):
        for replica in replicas:
            replica.see(sighting(random, patient, (0.5, 0.5, 0.5)))
    for replica in replicas * 2:
        replica.sync(1.0)
    for replica in replicas * 2:
        replica.sync(QUIET_SECONDS)
    assert [it.watch.scanners["a"].patients.counted for it in replicas] == [6] * 3

    for patient in range(6, 18):  # No replica alone sees enough of them.
        replicas[patient % 3].see(sighting(random, patient, HIGH))
    for replica in replicas * 2:
        replica.sync(QUIET_SECONDS)
    assert all(it.shifted("a") for it in [*replicas, Tracker(StateFile(tmp_path / "1-a.json"))])


def test_a_failed_save_loses_nothing_and_a_damaged_file_is_refused(random, tmp_path):
    tracker = Tracker(StateFile(path := tmp_path / "1-a.json"))
    for patient in range(40):
        tracker.see(sighting(random, patient, HIGH))
    path.write_text("{")
    with pytest.raises(InputError, match="damaged"):
        tracker.sync(0.0)
    with pytest.raises(InputError, match="damaged"):
        Tracker(StateFile(path))
    path.unlink()
    tracker.sync(0.0)
    assert msgspec.json.decode(path.read_bytes(), type=Watch) == tracker.watch
    assert tracker.shifted("a")
