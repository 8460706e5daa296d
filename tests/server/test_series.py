import hashlib
import json
from dataclasses import replace
from queue import SimpleQueue

import grpc
import numpy as np
import pydicom
import pytest
from pydantic_core import to_json

from dropweights import Client
from dropweights.engine.core import Engine
from dropweights.errors import ImageError, ImageTooLargeError, OverloadedError
from dropweights.imaging.series.search import find_series
from dropweights.v1 import inference_pb2 as pb
from dropweights.v1.wire import from_response
from tests.answers.test_slices import cells_volume
from tests.series import dicom_slices, item, shapes_volume, write_dicom, write_enhanced, write_nifti
from tests.server.rig import embedded
from tests.server.test_http import ask
from tests.triton.real import until

VOLUME = shapes_volume(["disc", "ring", None, "square"])
UID = "1.2.826.0.1.77"


@pytest.fixture
def folder(tmp_path):
    slices = dicom_slices(VOLUME, SeriesInstanceUID=UID, PatientID="Ada Lovelace")
    return write_dicom(tmp_path / "series", slices)


def first(sizes, data=b"", model="shapes"):
    return pb.PredictSeriesRequest(model=model, file_sizes=sizes, data=data)


def test_a_series_is_answered_audited_and_counted_once(repository, predictor, folder, tmp_path):
    with (
        embedded(repository=repository, audit_log=str(tmp_path / "audit")) as server,
        Client(server.address) as client,
    ):
        answer = client.predict_series("shapes", folder, samples=True, request_id="7")
        counted = "dropweights_request_duration_seconds_count"
        assert server.metric(counted, method="PredictSeries", status="OK") == 1
        shown = server.metrics_text() + (audit := (tmp_path / "audit").read_text())
    assert answer == replace(predictor.predict_series(folder, samples=True), request_id="7")
    (line,) = map(json.loads, audit.splitlines())
    digests = sorted(hashlib.sha256(file.read_bytes()).digest() for file in folder.iterdir())
    assert line["image_sha256"] == hashlib.sha256(b"".join(digests)).hexdigest()
    assert (line["method"], line["threshold"]) == ("PredictSeries", None)
    assert line["slice_answers"] == [[it.label, it.decision] for it in answer.slices]
    assert UID not in shown
    assert "Lovelace" not in shown


def test_http_answers_a_file_as_a_series(repository, predictor, tmp_path, monkeypatch):
    patients, enqueue = [], Engine.enqueue

    def noting(engine, request, *rest):
        patients.append(request.patient_id)
        return enqueue(engine, request, *rest)

    monkeypatch.setattr(Engine, "enqueue", noting)
    content = write_enhanced(tmp_path / "a.dcm", VOLUME, SeriesInstanceUID=UID).read_bytes()
    with embedded(repository=repository, http_port=0) as server:
        status, answer = ask(
            server, "/v1/models/shapes:predict?series=true", content, **{"X-Patient-Id": "Ada"}
        )
    assert patients == ["Ada"]
    del answer["answer_id"]
    assert (status, answer) == (
        200,
        json.loads(to_json(predictor.predict_series(content).json_form())),
    )


@pytest.mark.parametrize("step", [7, 3000, 10**6])
def test_files_may_be_cut_into_messages_anywhere(client, predictor, folder, step):
    files = [file.read_bytes() for file in folder.iterdir()]
    data = b"".join(files)
    rest = (
        pb.PredictSeriesRequest(data=data[at : at + step]) for at in range(step, len(data), step)
    )
    reply = client.link.stub.PredictSeries(iter([first(map(len, files), data[:step]), *rest]))
    assert from_response(reply.response) == predictor.predict_series(files)


def test_one_of_a_files_echoes_can_be_asked_for(client, predictor, tmp_path):
    path = write_enhanced(tmp_path / "a.dcm", shapes_volume(["disc"] * 2 + ["ring"] * 2))
    dataset = pydicom.dcmread(path)
    for index, groups in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        groups.FrameContentSequence = [item(StackID=str(index % 2))]
    dataset.save_as(path)
    stacks = find_series([path]).series
    assert len(stacks) == 2
    for series in stacks:
        assert client.predict_series("shapes", series) == predictor.predict_series(series)


def test_a_stacked_mask_travels_with_its_affine(cells_repository, segmenter, tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", cells_volume(), axes="PIL")
    with embedded(repository=cells_repository) as server, Client(server.address) as client:
        found = client.predict_series("cells", path)
    expected = segmenter.predict_series(path)
    assert replace(found, segmentation=None) == replace(expected, segmentation=None)
    assert np.array_equal(found.segmentation.mask, expected.segmentation.mask)
    assert np.array_equal(found.segmentation.affine, expected.segmentation.affine)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (first([10], b"short"), "ended before"),
        (first([2], b"long"), "more data"),
        (first([]), "no file"),
        (first([2**40]), "limit"),
        (first([1] * 5000), "5,000 slices"),
        (first([4], b"text"), "neither DICOM nor NIfTI"),
        (first([4], model="other"), "no model"),
    ],
)
def test_a_bad_call_is_refused_by_name(client, message, cause):
    with pytest.raises(grpc.RpcError) as caught:
        client.link.stub.PredictSeries(iter([message]))
    assert cause in caught.value.details()


def test_uploads_count_towards_admission_until_their_caller_leaves(repository, folder, images):
    limits = {"max_pending_bytes": 40_000, "max_voxels": 10_000}
    with (
        embedded(repository=repository, **limits) as server,
        Client(server.address, retries=0) as client,
    ):

        def held():
            return server.metric("dropweights_pending_bytes")

        messages = SimpleQueue()
        messages.put(first([29_000], bytes(25_000)))
        call = client.link.stub.PredictSeries.future(iter(messages.get, None))
        until(lambda: held() == 25_000)
        with pytest.raises(OverloadedError):
            client.predict_series("shapes", folder)
        assert client.predict("shapes", images[0]).label
        call.cancel()
        messages.put(None)
        until(lambda: held() == 0)
        assert client.predict_series("shapes", folder).series == UID

        with pytest.raises(ImageTooLargeError, match="voxels"):
            client.predict_series(
                "shapes", write_dicom(folder / "long", dicom_slices(np.tile(VOLUME, (2, 1, 1))))
            )
        with pytest.raises(ImageError, match="no series"):
            client.predict_series("shapes", [])
