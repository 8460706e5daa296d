"""Where a data set keeps its images, masks and labels: found by looking, or stated in TOML."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, field_validator

from dropweights.datasets.findings import read_findings
from dropweights.datasets.names import fold, listed
from dropweights.datasets.pairing import is_plain_folder
from dropweights.datasets.table import read_table
from dropweights.errors import InputError
from dropweights.prediction import TaskKind
from dropweights.validation import read_toml, validating

PARTS_OF_A_PATIENT = ("case id", "lesion id")
_USUAL_NAMES = {
    "path": "path,image path,file path,file name,file,image name,image file,image,img,image id,"
    "image index,id",
    "label": "label,labels,class,class label,class name,finding labels,findings,finding,"
    "diagnosis,dx,category,target",
    "mask": "mask,mask path,mask file,mask name,segmentation",
    "group": "group,patient,patient id,subject,subject id,participant id,person id,mrn,"
    + ",".join(PARTS_OF_A_PATIENT),
    "split": "split",
    "frame": "frame",
}


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Columns(_Strict):
    """The manifest's own headings. A list as `label` names one column per class or finding."""

    path: str | None = None
    label: str | tuple[str, ...] | None = None
    mask: str | None = None
    group: str | None = None
    split: str | None = None
    frame: str | None = None

    def names(self) -> dict[str, Sequence[str]]:
        """For `read_table`."""
        given = {key: [it] if isinstance(it, str) else [] for key, it in self if it is not None}
        return {key: given.get(key, names.split(",")) for key, names in _USUAL_NAMES.items()}


class Layout(_Strict):
    """`images` and `masks` are folders, or patterns in which `{}` stands for the manifest's cell.

    Paths start from `root`, which is the folder of the file that was given.
    """

    root: Path
    manifest: Path | None = None
    images: str = ""
    masks: str = ""
    columns: Columns = Columns()
    labels: dict[str, str] = {}
    mask_values: dict[int, Annotated[int, Field(ge=0, le=255)]] | None = None

    @field_validator("labels")
    @classmethod
    def _in_any_case(cls, labels: dict[str, str]) -> dict[str, str]:
        return {fold(label): name for label, name in labels.items()}

    def renamed(self, label: str) -> str:
        return self.labels.get(fold(label), label) if self.labels else label


def read_layout(data: Path, task: TaskKind) -> Layout:
    if not data.exists():
        raise InputError(f"{data} does not exist; give a CSV manifest or a folder of images")
    if data.is_dir():
        return Layout(root=data, manifest=_manifest_of(data, task))
    if data.suffix.lower() != ".toml":
        return Layout(root=data.parent, manifest=data)
    stated = read_toml(data)
    with validating(str(data)):
        layout = Layout.model_validate({"root": ""} | stated)
    root = data.parent / layout.root
    manifest = root / layout.manifest if layout.manifest else _manifest_of(root, task)
    if not os.path.exists(manifest or root):  # noqa: PTH110
        raise InputError(f"{data}: {manifest or root} does not exist; correct its path")
    return layout.model_copy(update={"root": root, "manifest": manifest})


def label_tables(folder: Path) -> dict[Path, dict[str, str]]:
    """The CSV files directly in `folder` that give images different labels, by their path cell."""
    tables = {}
    for path in sorted(folder.glob("[!.]*.[cC][sS][vV]")):
        with suppress(InputError, OSError):
            table = read_table(path, Columns().names())
            read = read_findings(path, table, {line: str(line) for line in table.rows})
            labels = {table.rows[line]["path"]: label for line, (label, _) in read.items()}
            if len(set(labels.values())) > 1:
                tables[path] = labels
    return tables


def _manifest_of(folder: Path, task: TaskKind) -> Path | None:
    """`manifest.csv`, or else the one table of a folder whose images are not in class folders."""
    for path in folder.glob("*.[cC][sS][vV]"):
        if fold(path.name) == "manifest.csv":
            return path
    others = [path for path in folder.glob("[!._]*/") if not is_plain_folder(path.name)]
    if task != "multi-label" and len(others) > 1:
        return None
    if len(tables := label_tables(folder)) > 1:
        raise InputError(
            f"{folder} has several tables, {listed([it.name for it in tables])}; give the right one"
        )
    return next(iter(tables), None)
