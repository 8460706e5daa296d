"""A real PACS, whose own script forwards every stable study, results included."""

import json
import os
import shutil
import subprocess
from contextlib import ExitStack, suppress
from io import BytesIO
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import nibabel
import numpy as np
from pydicom import dcmread

from dropweights import Predictor
from dropweights.imaging.series.search import one_series
from tests.dicom_results.answers import dciodvfy_errors
from tests.gateway.namespace import assert_isolated, isolated
from tests.gateway.nodes import gateway, until
from tests.gateway.studies import mr_series, saved, sources, values
from tests.requirements import need_data, need_program

WEB = "http://127.0.0.1:8042"
FORWARD = """
function Forward(study)
  local tags = ParseJson(RestApiGet('/studies/' .. study))['MainDicomTags']
  local target = tags['AccessionNumber'] == 'ACC-77-1' and 'hippocampus' or 'brain'
  RestApiPost('/modalities/' .. target .. '/store', study)
end
OnStableStudy = Forward
"""


def call(path, body=None):
    with build_opener(ProxyHandler({})).open(WEB + path, body, 60) as response:
        return response.read()


def hippocampus_series(folder):
    """The first test volume, which is in RAS order at 1 mm, as a scanner's files."""
    rows = (need_data("hippocampus") / "manifest.csv").read_text().splitlines()
    name = next(row for row in rows if ",test" in row).split(",")[0]
    voxels = np.asarray(nibabel.load(need_data("hippocampus") / name).dataobj, float).T
    stored = (voxels * (4000 / voxels.max())).round().astype(np.uint16)
    axial = {"ImageOrientationPatient": [-1, 0, 0, 0, -1, 0], "PixelSpacing": [1, 1]}
    images = mr_series(1, pixels=stored, SliceThickness=1, SeriesDescription="T1 MPRAGE", **axial)
    for index, image in enumerate(images):
        image.ImagePositionPatient = [0, 0, index]
    return saved(images, folder)


def archive(scratch, *folders):
    """Upload the folders, wait for the traffic to die down, and save what Orthanc then holds."""
    assert_isolated()
    scratch, program = Path(scratch), Path(need_program("Orthanc")).resolve()
    (plugin,) = program.parents[1].glob("lib/orthanc/libOrthancDicomWeb.so*")
    (scratch / "forward.lua").write_text(FORWARD)
    config = {
        "StorageDirectory": str(scratch / "orthanc"),
        "Plugins": [str(plugin)],
        "LuaScripts": [str(scratch / "forward.lua")],
        "ExecuteLuaEnabled": True,
        "StableAge": 1,
        "SyncStorageArea": False,
        "DicomModalities": {
            "brain": ["DROPWEIGHTS", "127.0.0.1", 11112],
            "hippocampus": ["DROPWEIGHTS", "127.0.0.1", 11113],
        },
    }
    (scratch / "orthanc.json").write_text(json.dumps(config))
    common = ["--allow-demonstration", "--calling-ae", "ORTHANC", "--settle", 3]
    ways = {"brain-mri": "ORTHANC@127.0.0.1:4242", "hippocampus": f"{WEB}/dicom-web"}

    def answers():
        with suppress(OSError):
            return call("/system")

    with ExitStack() as running, (scratch / "orthanc.log").open("w") as log:
        orthanc = subprocess.Popen(
            [program, scratch / "orthanc.json"],
            stdout=log,
            stderr=log,
            env=os.environ | {"TCP_NODELAY": "1"},
        )
        running.callback(orthanc.kill)
        until(answers)
        for path in (it for folder in folders for it in Path(folder).rglob("*") if it.is_file()):
            call("/instances", path.read_bytes())
        nodes = {
            model: running.enter_context(
                gateway(scratch / model, "--model", model, "--port", port, "--send", to, *common)
            )
            for port, (model, to) in enumerate(ways.items(), 11112)
        }
        for study in json.loads(call("/studies")):  # It was stable before a gateway listened.
            call("/tools/execute-script", f"Forward('{study}')".encode())

        def all_came_back(node):
            assert not node.count("failed_series"), node.logged("failed")
            sent = node.count("deliveries_total", outcome="delivered")
            returned = node.count("objects_total", outcome="own_result")
            return 0 < sent <= returned and not node.count("waiting_series")

        for node in nodes.values():
            until(lambda node=node: all_came_back(node), 300)
        (scratch / "held").mkdir()
        for instance in json.loads(call("/instances")):
            (scratch / "held" / instance).write_bytes(
                content := call(f"/instances/{instance}/file")
            )
            if dcmread(BytesIO(content)).Modality == "OT":
                assert call(f"/instances/{instance}/preview").startswith(b"\x89PNG")
        shutil.rmtree(scratch / "orthanc")
        return {it: node.count("deliveries_total") for it, node in nodes.items()}


def test_results_appear_once_in_the_studies_that_orthanc_forwards(tmp_path):
    need_program("Orthanc")
    brain, volume = need_data("studies") / "brain-mr", hippocampus_series(tmp_path / "volume")
    deliveries = isolated(archive, tmp_path, brain, volume)
    held = [dcmread(path) for path in (tmp_path / "held").iterdir()]

    def results(folder):
        study = dcmread(next(folder.iterdir())).StudyInstanceUID
        found = [it for it in held if it.StudyInstanceUID == study and it.Modality != "MR"]
        found.sort(key=lambda it: it.SeriesNumber)
        assert sources(found[1]) == {dcmread(it).SOPInstanceUID for it in folder.iterdir()}
        assert all(it.SeriesDescription.startswith("DEMONSTRATION") for it in found)
        assert not [error for it in found for error in dciodvfy_errors(it, tmp_path)]
        return found

    # Of two localisers, an ADC map and a T2, only the T2 is answered.
    assert [it.Modality for it in results(brain / "MR6")] == ["OT", "SR"]
    _, report, mask, _ = results(volume)
    assert deliveries == {"brain-mri": 2, "hippocampus": 4}
    assert values(report, "Decision") == ["accept"]

    expected, series = Predictor("hippocampus").predict_series(volume), one_series(volume)
    assert np.allclose(values(report, "Volume"), [it.value for it in expected.volumes_ml.values()])
    heights = [it.geometry.origin[2] for it in series.slices]
    found = np.zeros_like(expected.segmentation.mask)
    for groups, plane in zip(mask.PerFrameFunctionalGroupsSequence, mask.pixel_array, strict=True):
        index = heights.index(groups.PlanePositionSequence[0].ImagePositionPatient[2])
        found[index][plane > 0] = groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber
    assert np.array_equal(found, expected.segmentation.mask)
