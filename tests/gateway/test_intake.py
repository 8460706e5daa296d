import errno
import os
from copy import deepcopy
from dataclasses import replace
from io import BytesIO

import pytest
from pydicom import dcmread, uid

from dropweights.errors import ImageError, ImageTooLargeError, InputError, OverloadedError
from dropweights.gateway.intake import Arrival, Intake
from dropweights.gateway.spool import RECORD_SECONDS, Record, Spool
from dropweights.gateway.uids import quick_names, read_names
from dropweights.limits import DEFAULT_LIMITS
from tests.gateway.studies import mr_series
from tests.imaging.encodings import written

(IMAGE,) = mr_series(1, 1)


@pytest.fixture
def owned(tmp_path):
    with Spool.owned(tmp_path / "spool") as spool:
        yield spool


def parts(image, syntax):
    """The file's meta group, and its data set."""
    content = written(deepcopy(image), syntax)
    end = 144 + int.from_bytes(content[140:144], "little")
    return content[132:end], content[end:]


def receive(spool, image=IMAGE, limits=DEFAULT_LIMITS, min_free_bytes=0):
    meta, data = parts(image, syntax := uid.ExplicitVRLittleEndian)
    arrival = Arrival(Intake(spool, limits, min_free_bytes, lambda key: None), meta, syntax)
    arrival.write(data)
    return arrival.finish()


def stored_bytes(spool):
    return sum(it.stat().st_size for it in spool.root.glob("*/**/*") if it.is_file())


def test_what_is_on_disk_at_the_flush_is_enough_to_recover_the_image(owned, monkeypatch):
    flushed = {}

    def note(descriptor):
        for path in owned.incoming.iterdir():
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                flushed[path] = path.read_bytes()

    monkeypatch.setattr(os, "fsync", note)
    key = receive(owned)
    ((path, content),) = flushed.items()

    torn = [content[:-1], content[:-9] + bytes(9), bytes(128) + content[128:], content[:50]]
    for survivor in (*torn, content):
        owned.delete(key)  # A power cut has undone the move.
        path.write_bytes(survivor)
        Intake(owned, DEFAULT_LIMITS, 0, lambda key: None)
        assert not list(owned.incoming.iterdir())
        assert [dcmread(it) for it in owned.images(key)[0]] == [IMAGE] * (survivor is content)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"min_free_bytes": 2**60}, OverloadedError),
        ({"limits": replace(DEFAULT_LIMITS, max_series_bytes=1000)}, ImageTooLargeError),
        ({"image": mr_series(1, 1, SeriesInstanceUID="")[0]}, ImageError),
    ],
)
def test_a_refused_image_leaves_nothing(owned, options, error):
    with pytest.raises(error):
        receive(owned, **options)
    assert not stored_bytes(owned)


def test_an_image_that_cannot_be_flushed_is_not_acknowledged(owned, monkeypatch):
    def fail(descriptor):
        if os.path.isfile(descriptor):  # noqa: PTH113
            raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="Input/output"):
        receive(owned)
    assert not stored_bytes(owned)


def test_uids_behind_a_very_long_header_are_found(owned):
    (image,) = mr_series(1, 1)
    image.private_block(0x0009, "maker", create=True).add_new(1, "OB", bytes(2**20))
    assert receive(owned, image) == receive(owned)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_the_quick_reading_of_any_start_is_the_full_one_or_nothing(syntax):
    _, data = parts(IMAGE, syntax)
    whole = read_names(BytesIO(written(IMAGE)), DEFAULT_LIMITS)
    assert whole.series == IMAGE.SeriesInstanceUID
    assert {quick_names(data[:end], syntax) for end in range(700)} == {None, whole}


def test_an_image_that_comes_before_the_deletion_stops_it(owned):
    key = receive(owned)
    _, stamp = owned.images(key)
    receive(owned, mr_series(1, 2)[1])
    assert not owned.delete(key, stamp)
    assert owned.delete(key, owned.images(key)[1])
    assert not stored_bytes(owned)


def test_only_old_records_of_deleted_series_are_forgotten(owned):
    held, old, recent = receive(owned), "0" * 32, "1" * 32
    for key, age in ((held, 2), (old, 1.01), (recent, 0.99)):
        owned.save(key, Record())
        then = (path := owned.root / "records" / key).stat().st_mtime - age * RECORD_SECONDS
        os.utime(path, (then, then))
    owned.forget_old_series()
    assert owned.listed("records") == {held, recent}


def test_a_spool_has_one_gateway_and_no_strangers_files(owned, tmp_path):
    with pytest.raises(InputError, match="another gateway"), Spool.owned(owned.root):
        pass
    with pytest.raises(InputError, match="holds other files"), Spool.owned(tmp_path):
        pass
    with pytest.raises(InputError, match="not a gateway's spool"):
        Spool(tmp_path)
