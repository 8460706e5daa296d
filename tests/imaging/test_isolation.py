import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from pydicom import uid

from dropweights.errors import DropweightsError, ImageError, ImageTooLargeError, UnavailableError
from dropweights.imaging import isolation
from dropweights.imaging.decoding import decode
from dropweights.imaging.isolation import isolated
from dropweights.imaging.preprocessing import Preprocessing
from dropweights.inputs import ModelInput, prepare, prepare_batches
from tests.imaging.encodings import PATIENT, dicom, picture


def test_a_worker_is_reused_and_replaced_after_a_crash():
    first = isolated(os.getpid, pixels=0)
    assert isolated(os.getpid, pixels=0) == first != os.getpid()
    with pytest.raises(ImageError, match="crashed"):
        isolated(os.abort, pixels=0)
    assert isolated(os.getpid, pixels=0) != first


def test_a_hung_worker_is_stopped(monkeypatch):
    worker = isolated(os.getpid, pixels=0)
    monkeypatch.setattr(isolation, "BASE_SECONDS", 0.3)
    with pytest.raises(UnavailableError, match="stalled"):
        isolated(time.sleep, 600, pixels=0)
    assert not psutil.pid_exists(worker)


def test_a_file_that_keeps_a_worker_busy_is_blamed():
    with pytest.raises(ImageError, match="processor time"):
        isolated(signal.raise_signal, signal.SIGPROF, pixels=0)
    assert isolated(signal.getitimer, signal.ITIMER_PROF, pixels=0)[0] == pytest.approx(20, abs=1)


def test_a_killed_worker_is_logged_and_retried_once(tmp_path, caplog):
    kill_once = f"mkdir {tmp_path}/killed && kill -KILL $PPID; exit 0"
    assert isolated(os.system, kill_once, pixels=0) == 0
    assert "SIGKILL" in caplog.text
    with pytest.raises(UnavailableError, match="stopped from outside"):
        isolated(os.system, f"echo >> {tmp_path}/tries; kill -KILL $PPID", pixels=0)
    assert (tmp_path / "tries").read_text() == "\n\n"


@pytest.mark.parametrize("program", ["/nowhere/python", "false"])
def test_a_worker_that_cannot_start_fails_only_its_own_images(monkeypatch, caplog, program):
    isolation.stop_workers()
    monkeypatch.setattr(sys, "executable", program)
    files = [dicom(picture()), dicom(picture(), syntax=uid.JPEGLSLossless), b"junk", picture()]
    (results,) = prepare_batches(files, Preprocessing(size=16))
    assert list(map(type, results)) == [ModelInput, UnavailableError, ImageError, ModelInput]
    assert [record.levelname for record in caplog.records] == ["WARNING", "ERROR"]


@pytest.mark.parametrize(
    "step", ["imaging.dicom.reading.read_frame", "imaging.rules.robust_stretch"]
)
def test_a_bug_is_logged_as_ours_without_its_text(monkeypatch, caplog, step):
    monkeypatch.setattr(f"dropweights.{step}", lambda *args, **options: {}[PATIENT])
    with pytest.raises(DropweightsError, match=r"no fault of the image .KeyError") as caught:
        prepare(dicom(picture()), Preprocessing(size=16))
    assert type(caught.value) is DropweightsError
    assert caught.value.__context__ is None
    assert "KeyError" in caplog.text
    assert PATIENT not in caplog.text


def test_a_bug_in_a_worker_is_ours_too():
    with pytest.raises(DropweightsError, match=r"no fault of the image .ValueError"):
        isolated(int, "x", pixels=0)


def test_a_folder_named_dl_breaks_no_codec(tmp_path):
    (tmp_path / "dl").mkdir()
    (tmp_path / "a.dcm").write_bytes(dicom(picture(), syntax=uid.JPEGLSLossless))
    (tmp_path / "script.py").write_text(
        "from dropweights.imaging.decoding import decode\nprint(decode('a.dcm').shape)\nimport dl\n"
    )
    assert subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path) == b"(48, 64)\n"


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_a_worker_has_bounded_memory():
    with pytest.raises(ImageTooLargeError):
        isolated(bytearray, 2**31, pixels=0)


def test_what_a_codec_prints_is_dropped(capfd):
    isolation.stop_workers()
    assert [isolated(os.write, stream, b"text", pixels=0) for stream in (1, 2)] == [4, 4]
    assert "".join(capfd.readouterr()) == ""


def test_threads_share_a_bounded_pool_and_get_their_own_pictures():
    pictures = [picture(20 + index, 30) for index in range(24)]
    files = [dicom(each, syntax=uid.JPEGLSLossless) for each in pictures]
    with ThreadPoolExecutor(12) as threads:
        results = [each.image.tobytes() for each in threads.map(decode, files)]
        workers = set(threads.map(lambda _: isolated(os.getpid, pixels=0), range(50)))
    assert results == [each.tobytes() for each in pictures]
    assert len(workers) <= isolation.MAX_WORKERS


def test_the_pool_follows_the_quota_of_cores(monkeypatch):
    monkeypatch.setattr("dropweights.cores.available_cores", lambda: 1)
    isolation.stop_workers()
    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(lambda _: isolated(os.getpid, pixels=0), range(20)))) == 1


@pytest.mark.parametrize(
    ("syntax", "workers"), [(uid.ExplicitVRLittleEndian, 0), (uid.JPEG2000Lossless, 1)]
)
def test_codecs_load_only_in_a_worker_and_only_if_needed(syntax, workers):
    script = """
import psutil, sys
from dropweights.imaging.decoding import decode
from dropweights.imaging.dicom.codecs import leave_codecs_to_workers
leave_codecs_to_workers()
size = decode(sys.stdin.buffer.read()).image.size
print(size, len(psutil.Process().children()), sys.modules["gdcm"], "pydicom.sr" in sys.modules)
"""
    data = dicom(picture(), syntax=syntax, WindowCenter=99, WindowWidth=200)
    printed = subprocess.check_output([sys.executable, "-c", script], input=data).decode()
    assert printed == f"(64, 48) {workers} None False\n"


def test_an_unguarded_script_runs_once_and_its_worker_leaves_when_it_dies(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\n"
        "from dropweights.imaging.isolation import isolated\n"
        "print(isolated(os.getpid, pixels=0), flush=True)\n"
        "os._exit(0)\n"
    )
    worker = int(subprocess.check_output([sys.executable, script]))
    for _ in range(300):
        try:
            if psutil.Process(worker).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    pytest.fail("the worker outlived its parent")


def test_plain_images_load_no_dicom_library(tmp_path):
    decode(picture()).image.save(tmp_path / "a.jpg")
    script = (
        "import sys, pathlib\n"
        "from dropweights.imaging import decoding, files\n"
        "decoding.decode(sys.argv[1]), files.patient_id(pathlib.Path(sys.argv[1]))\n"
        "print({'pydicom', 'gdcm'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "a.jpg"]) == b"set()\n"
