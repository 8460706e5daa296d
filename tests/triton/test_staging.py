"""What `stage-triton` and export give Triton, read with Triton's own schema and server."""

import shutil
import subprocess
import sys

import onnx
import pytest
from google.protobuf import text_format
from onnxruntime.transformers.float16 import convert_float_to_float16
from tritonclient.grpc.model_config_pb2 import ModelConfig
from typer.testing import CliRunner

from dropweights import Predictor
from dropweights.cli import app
from dropweights.release.triton_config import bound_config
from tests.release.test_releases import write_again
from tests.requirements import ROOT
from tests.triton.changes import backend_for, editing_config


def stage(repository, to, *flags):
    arguments = ["stage-triton", "--repository", repository, "--to", to, *flags]
    return CliRunner().invoke(app, list(map(str, arguments)))


def cuda_settings(text):
    """`use_tf32`, and the convolution search that Triton's backend will really use."""
    config = text_format.Parse(text, ModelConfig())
    (cuda,) = config.optimization.execution_accelerators.gpu_execution_accelerator
    return cuda.parameters["use_tf32"], config.parameters["cudnn_conv_algo_search"].string_value


def test_only_fp16_gets_tensor_cores_and_the_search_is_heuristic(predictor):
    bound = predictor.release.graph("bound.onnx")
    half = convert_float_to_float16(onnx.load_from_string(bound), keep_io_types=True)
    assert cuda_settings(bound_config(bound)) == ("0", "1")
    assert cuda_settings(bound_config(half.SerializeToString())) == ("1", "1")


def test_tf32_is_on_only_if_every_staged_version_is_fp16(copy, predictor, tmp_path):
    write_again(predictor.release, copy, precision="fp16")
    config = tmp_path / "staged" / "shapes" / "config.pbtxt"
    stage(copy, tmp_path / "staged")
    assert cuda_settings(config.read_text()) == ("0", "1")
    shutil.rmtree(copy / "shapes" / "1")
    stage(copy, tmp_path / "staged")
    assert cuda_settings(config.read_text()) == ("1", "1")
    assert not (config.parent / "1").exists()


def test_calibration_does_not_import_tritons_client():
    code = "import sys, dropweights.calibration.recalibration; exit('tritonclient' in sys.modules)"
    assert not subprocess.run([sys.executable, "-c", code]).returncode


def test_triton_starts_despite_damage_and_stray_folders(triton, copy, predictor, tmp_path):
    damaged = write_again(predictor.release, copy).folder
    shutil.copytree(damaged, copy / "shapes" / "3.tmp")
    (damaged / "weights.bin").write_bytes(b"cut")
    (copy / "lost+found").mkdir()
    shutil.copytree(ROOT / "tests/stored/releases-1/shapes", copy / "old")
    with editing_config(copy / "shapes") as config:
        config.max_batch_size = 100

    done = stage(copy, tmp_path / "staged", "--pin", "shapes=1")
    assert done.stdout.splitlines() == ["Staged old: version 1.", "Staged shapes: version 1."]
    assert "weights.bin fails its checksum" in done.stderr
    assert cuda_settings((tmp_path / "staged/old/config.pbtxt").read_text()) == ("0", "1")
    triton.start(tmp_path / "staged")
    assert triton.client.get_model_config("shapes").config.max_batch_size == 100
    for release in (predictor.release, Predictor("old", repository=copy).release):
        with backend_for(release, triton.address) as backend:
            assert Predictor(release, backend=backend)

    refused = stage(copy, tmp_path / "other", "--pin", "shapes=2").exception
    assert "pinned version 2 of shapes is missing or damaged" in str(refused)


def test_triton_refuses_to_start_without_the_gpu_that_it_was_promised(triton, copy, tmp_path):
    if shutil.which("nvidia-smi"):
        pytest.skip("this machine has a GPU")
    stage(copy, tmp_path / "staged", "--gpu")
    with pytest.raises(RuntimeError, match="KIND_GPU"):
        triton.start(tmp_path / "staged")


def test_only_an_earlier_staged_copy_is_replaced(copy, tmp_path):
    (tmp_path / "notes" / "mine").mkdir(parents=True)
    stage(copy, tmp_path / "used")
    shutil.copytree(copy / "shapes", tmp_path / "used" / "added")
    for target in (copy, tmp_path / "notes", tmp_path / "used"):
        before = sorted(target.rglob("*"))
        assert "already holds other files" in str(stage(copy, target).exception)
        assert sorted(target.rglob("*")) == before
