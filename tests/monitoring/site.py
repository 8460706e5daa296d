"""A made-up hospital for the model `shapes`: its scanners, its key and its audit log."""

import json
from io import BytesIO

import numpy as np

from dropweights.imaging.decoding import decode
from dropweights.imaging.header import scanner_name
from tests.series import dicom_slices
from tests.shapes import CLASSES, draw_shape

SECRET = "0123456789abcdef" * 4


def picture(random, label=None, shifted=False):
    """A shifted scanner has much more noise."""
    pixels = np.asarray(draw_shape(label or random.choice(CLASSES), random), float)
    return (pixels + shifted * random.normal(0, 45, pixels.shape)).clip(0, 255).astype(np.uint8)


def files(pictures, patient, scanner="old", **tags):
    """One series, as a DICOM file for each slice."""
    tags |= {"PatientID": patient, "Manufacturer": "Acme", "DeviceSerialNumber": scanner}
    found = []
    for dataset in dicom_slices(np.array(pictures), **tags):
        dataset.save_as(buffer := BytesIO(), enforce_file_format=True)
        found.append(buffer.getvalue())
    return found


def patients(count, scanner="old", shifted=False, seed=0):
    random = np.random.default_rng(seed)
    for number in range(count):
        yield from files([picture(random, shifted=shifted)], f"MRN-{seed}-{number}", scanner)


def hash_of(scanner):
    return scanner_name(decode(next(patients(1, scanner))).header.scanner_hash)


def write_key(folder, secret=SECRET):
    (path := folder / f"{secret[:4]}.key").write_text(f"{secret}\n")
    return path


def records(path):
    return [json.loads(line) for line in path.read_text("ascii").splitlines()]
