"""A copy of a repository that Triton is sure to start on.

Triton exits over one damaged version, or over a folder such as `2.tmp` or `lost+found`. And it
quietly serves on the CPU if a GPU's driver fails, unless the configuration insists on a GPU.
"""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from google.protobuf import text_format
from tritonclient.grpc.model_config_pb2 import ModelConfig, ModelInstanceGroup

from dropweights.backends.cuda import cuda_options
from dropweights.errors import InputError, ReleaseError
from dropweights.release.repository import model_folders, open_version, promoted, versions
from dropweights.release.store import BOUND_GRAPH, MANIFEST, Release
from dropweights.release.triton_config import CONFIG, CONVOLUTION_SEARCH, bound_config

_MARK = ".staged-for-triton"


def stage(
    repository: Path | None,
    target: Path,
    gpu: bool,
    pins: Mapping[str, int],
    on_skip: Callable[[Path, str], None],
) -> dict[str, list[int]]:
    """Copy each intact version's graph and weights, and return the versions by model.

    A pinned or promoted version must be intact, so that a Triton without it never replaces one
    that has it.
    """
    folders, releases = model_folders(repository), dict[str, list[Release]]()
    for name, folder in folders.items():
        for number in versions(folder):
            try:
                release = open_version(folder, number)
            except ReleaseError as error:
                on_skip(folder / str(number), str(error))
            else:
                releases.setdefault(name, []).append(release)
    staged = {name: [it.manifest.version for it in found] for name, found in releases.items()}
    if not staged:
        raise ReleaseError("the repository holds no intact release; give the folder above NAME/")
    live = {name: it[-1] for name, folder in folders.items() if (it := promoted(folder))}
    for name, number in (live | dict(pins)).items():
        if number not in staged.get(name, ()):
            why = "pinned" if name in pins else "promoted"
            raise ReleaseError(f"the {why} version {number} of {name} is missing or damaged")
    configs = {name: _config(folders[name], found, gpu) for name, found in releases.items()}

    _empty(target)
    for name, found in releases.items():
        for release in found:
            (folder := target / name / str(release.manifest.version)).mkdir(parents=True)
            files = {BOUND_GRAPH: release.read(BOUND_GRAPH)} | release.external_data()
            for file, content in files.items():
                (folder / file).write_bytes(content)
        (target / name / CONFIG).write_text(configs[name])
    return staged


def _config(model_folder: Path, releases: list[Release], gpu: bool) -> str:
    """The operator's own configuration, with the settings that depend on all of its versions."""
    path = model_folder / CONFIG
    try:
        text = path.read_text("utf-8-sig") if path.exists() else ""
        text = text or bound_config(releases[-1].read(BOUND_GRAPH))
        config = text_format.Parse(text, ModelConfig())
    except (text_format.ParseError, UnicodeError) as error:
        raise InputError(
            f"{path} is not a Triton configuration ({error}); correct or delete it"
        ) from None

    half_precision = all(release.manifest.precision == "fp16" for release in releases)
    for accelerator in config.optimization.execution_accelerators.gpu_execution_accelerator:
        if accelerator.name == "cuda":
            accelerator.parameters["use_tf32"] = cuda_options(half_precision)["use_tf32"]
    key, heuristic = CONVOLUTION_SEARCH
    if key not in config.parameters:
        config.parameters[key].string_value = heuristic
    if gpu:
        for group in config.instance_group or [config.instance_group.add()]:
            if group.kind == ModelInstanceGroup.KIND_AUTO:
                group.kind = ModelInstanceGroup.KIND_GPU
    return text_format.MessageToString(config, use_short_repeated_primitives=True)


def _empty(target: Path) -> None:
    """Only an earlier staged copy is ever removed, and never a release that was put there since."""
    target.mkdir(parents=True, exist_ok=True)
    foreign = any(target.iterdir()) and not (target / _MARK).exists()
    if foreign or any(target.glob(f"*/*/{MANIFEST}")):
        raise InputError(f"{target} already holds other files; give --to a new or empty folder")
    (target / _MARK).touch()
    for folder in list(target.glob("*/")):
        shutil.rmtree(folder)
