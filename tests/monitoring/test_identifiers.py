import hashlib
from io import BytesIO

import numpy as np
import pytest
from pydicom import dcmread

from dropweights import Client
from dropweights.errors import InputError
from dropweights.monitoring.audit import Audit
from dropweights.monitoring.identifiers import read_key
from tests.monitoring.site import SECRET, files, hash_of, picture, records, write_key
from tests.server.rig import embedded


def documented(kind, value):
    key = hashlib.sha256(SECRET.encode()).digest()
    return hashlib.blake2b(f"{kind}:{value}".encode(), key=key, digest_size=16).hexdigest()


@pytest.mark.parametrize("keyed", [True, False])
def test_the_log_joins_under_a_key_and_names_nobody(repository, tmp_path, keyed):
    log, key = tmp_path / "audit.jsonl", write_key(tmp_path) if keyed else None
    series = files(
        [picture(np.random.default_rng(n)) for n in range(3)],
        "MRN-7",
        StudyInstanceUID="1.2.840.99.1",
    )
    with (
        embedded(repository=repository, audit_log=str(log), audit_key=key) as server,
        Client(server.address) as client,
    ):
        answers = [
            client.predict("shapes", series[0]),
            client.predict("shapes", series[0], patient_id="MRN-8"),
            client.predict_series("shapes", series),
        ]
        metrics = server.metrics_text()
    header, lines = dcmread(BytesIO(series[0])), records(log)
    uids = {
        "study": header.StudyInstanceUID,
        "series": header.SeriesInstanceUID,
        "instance": header.SOPInstanceUID,
    }
    for secret in ("MRN-", "Acme", SECRET, *uids.values()):
        assert secret not in log.read_text() + metrics
    assert [it["answer_id"] for it in lines] == [it.answer_id for it in answers]
    assert len({it.answer_id for it in answers}) == 3
    assert {it["scanner"] for it in lines} == {hash_of("old")}
    if not keyed:
        assert "_hash" not in log.read_text()
        return
    assert [it["patient_hash"] for it in lines] == [
        documented("patient", f"MRN-{n}") for n in (7, 8, 7)
    ]
    assert all(lines[0][f"{kind}_hash"] == documented(kind, it) for kind, it in uids.items())
    assert lines[2]["series_hash"] == lines[0]["series_hash"]
    assert "instance_hash" not in lines[2]
    with pytest.raises(InputError, match="another key"):
        Audit(str(log), key=read_key(write_key(tmp_path, "f" * 64)))


def test_a_key_is_read_as_editors_save_it(tmp_path):
    (saved := tmp_path / "saved").write_bytes(f"\ufeff{SECRET}\r\n".encode())
    assert read_key(saved).id == read_key(write_key(tmp_path)).id
    with pytest.raises(InputError, match="fewer than 16"):
        read_key(write_key(tmp_path, "short"))
