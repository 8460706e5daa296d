"""One volume in the encodings of scanners and converters. Volumes are [k, rows, columns]."""

import nibabel
import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from scipy.spatial.transform import Rotation

from tests.shapes import CLASSES, draw_shape

RAS = np.diag([-1.0, -1, 1, 1])


def placed(spacing=(3, 1, 1), degrees=(0, 0, 0), origin=(-20.0, 11.5, 40.0)):
    """The affine, from (k, row, column) to LPS, of an axial stack that is then rotated."""
    affine = np.eye(4)
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    affine[:3] = np.column_stack([turn[:, ::-1] * spacing, origin])
    return affine


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def _numbers(values):
    return [f"{value:.6f}" for value in values]


def _image(pixels, sop_class, tags):
    dataset = item(SOPClassUID=sop_class, Modality="MR", StudyInstanceUID="1.2.3")
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    dataset.update(tags)
    return dataset


def _plane(affine, index):
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    axes = (affine[:3, :3] / spacing).T
    return (
        {"ImagePositionPatient": _numbers((affine @ [index, 0, 0, 1])[:3])},
        {"ImageOrientationPatient": _numbers([*axes[2], *axes[1]])},
        {"PixelSpacing": _numbers(spacing[1:]), "SliceThickness": f"{spacing[0]:.3f}"},
    )


def dicom_slices(volume, affine=None, **tags):
    """A data set per slice, in spatial order. Their instance numbers run the other way."""
    affine = placed() if affine is None else affine
    tags = {"SeriesInstanceUID": uid.generate_uid()} | tags
    slices = []
    for index, pixels in enumerate(volume):
        position, orientation, measures = _plane(affine, index)
        own = position | orientation | measures | {"InstanceNumber": len(volume) - index}
        slices.append(_image(pixels, uid.MRImageStorage, own | tags))
    return slices


def write_dicom(folder, slices, seed=0):
    """Under shuffled names."""
    folder.mkdir(parents=True, exist_ok=True)
    first = len(list(folder.iterdir()))
    for index, dataset in zip(np.random.default_rng(seed).permutation(len(slices)), slices):  # noqa: B905
        dataset.save_as(folder / f"IM{first + index:04}", enforce_file_format=True)
    return folder


def write_enhanced(path, volume, affine=None, **tags):
    """One enhanced MR file, with its frames shuffled."""
    affine = placed() if affine is None else affine
    order = np.random.default_rng(1).permutation(len(volume))
    _, orientation, measures = _plane(affine, 0)
    shared = item(
        PlaneOrientationSequence=[item(**orientation)], PixelMeasuresSequence=[item(**measures)]
    )
    groups = {
        "SeriesInstanceUID": uid.generate_uid(),
        "SharedFunctionalGroupsSequence": [shared],
        "PerFrameFunctionalGroupsSequence": [
            item(PlanePositionSequence=[item(**_plane(affine, index)[0])]) for index in order
        ],
    }
    dataset = _image(volume[order], uid.EnhancedMRImageStorage, groups | tags)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_nifti(path, volume, affine=None, axes=None):
    """`axes`, such as "RAS", says where the file's three indices point."""
    affine = placed() if affine is None else affine
    image = nibabel.Nifti1Image(volume.T, (RAS @ affine)[:, [2, 1, 0, 3]], dtype=volume.dtype)
    if axes:
        tools = nibabel.orientations
        now = tools.io_orientation(image.affine)
        image = image.as_reoriented(tools.ornt_transform(now, tools.axcodes2ornt(tuple(axes))))
    nibabel.save(image, path)
    return path


def five_encodings(folder, volume, affine):
    return [
        write_dicom(folder / "files", dicom_slices(volume, affine)),
        write_enhanced(folder / "enhanced.dcm", volume, affine),
        write_nifti(folder / "ras.nii", volume, affine, "RAS"),
        write_nifti(folder / "pil.nii.gz", volume, affine, "PIL"),
        write_nifti(folder / "sla.nii.gz", volume, affine, "SLA"),
    ]


def on_grid(array, own, wanted, shape):
    """The values of `array`, whose affine is `own`, at the same places on another grid."""
    indices = np.indices(shape).reshape(3, -1)
    places = (np.linalg.inv(own) @ wanted)[:3] @ np.vstack([indices, np.ones(indices.shape[1])])
    np.testing.assert_allclose(places, places.round(), atol=1e-3)
    assert places.round().min() == 0
    return array[tuple(places.round().astype(int))].reshape(shape)


def shapes_volume(labels, seed=0):
    """A slice for each label of the `shapes` model, and a blank one for None."""
    rng = np.random.default_rng(seed)
    return np.array([draw_shape(it, rng) if it else np.zeros((48, 48), np.uint8) for it in labels])


def write_labelled_series(folder, count, seed=0):
    """Series of discs, which stand for healthy slices, with one or two of a ring or a square."""
    rng, rows = np.random.default_rng(seed), ["path,label,group"]
    for number in range(count):
        labels, label = ["disc"] * 8, CLASSES[number % 3]
        labels[(at := rng.integers(7)) : at + 1 + number % 2] = [label] * (1 + number % 2)
        volume = shapes_volume([None, *labels], rng)
        if number % 20 == 0:
            path = write_dicom(folder / f"{number:03}", dicom_slices(volume))
        elif number % 20 == 1:
            path = write_enhanced(folder / f"{number:03}.dcm", volume)
        else:
            path = write_nifti(folder / f"{number:03}.nii", volume)
        rows.append(f"{path.name},{label},patient-{seed}-{number}")
    (folder / "manifest.csv").write_text("\n".join(rows))
    return folder
