"""A synthetic 3D data set that a tiny U-Net learns in seconds. Axes are NIfTI's (i, j, k)."""

import csv

import nibabel
import numpy as np

CLASSES = ("background", "dim", "bright")
SPACING = (1.0, 1.0, 2.0)

RECIPE = """
name = "organs"

[input]
rule = "volume-tile-1"
depth = 16
size = 24
width = 16
spacing = [2, 1, 1]
orientation = "SPL"
intensity = { scale = "z-score" }

[network]
architecture = "brunet"
widths = [8, 8]
rates = [0.1, 0.3]
masked_stages = 1
shared_trunk = true

[segmentation]
classes = ["background", "dim", "bright"]
crop = 16
crops = 2
overlap = 4
dice_floor = 0.7

[augmentation]
flip = true
rotation = 10
gamma = 0.1

[training]
epochs = 4
batch_size = 4
optimiser = "muon"
learning_rate = 0.02

[split]
validation = 0.15
calibration = 0.55

[serving]
passes = 3

[referral]
alpha = 0.1
"""


def draw_organs(rng, shape, spacing=SPACING):
    """A noisy volume with a dim ball in the back half and a bright one in front, and its mask."""
    places = np.moveaxis(np.indices(shape), 0, -1) * spacing
    mask = np.zeros(shape, np.uint8)
    for label, along in ((1, 0.27), (2, 0.73)):
        centre = np.multiply(shape, spacing) * [rng.uniform(0.4, 0.6), along, rng.uniform(0.3, 0.7)]
        mask[np.linalg.norm(places - centre, axis=-1) < rng.uniform(4, 5.5)] = label
    return rng.normal(np.choose(mask, [600, 200, 1000]), 110).clip(0).astype(np.int16), mask


def as_nifti(array, spacing=SPACING):
    """In RAS, with an origin that is not 0."""
    return nibabel.Nifti1Image(array, nibabel.affines.from_matvec(np.diag(spacing), (-9, 20, 4)))


def write_organs(folder, counts, seed=0):
    """`counts` maps a split to its number of volumes."""
    rng, rows = np.random.default_rng(seed), []
    for split, count in counts.items():
        for _ in range(count):
            names = [f"{kind}/{len(rows):03}.nii.gz" for kind in ("images", "masks")]
            shape = rng.integers((15, 22, 11), (20, 28, 17))
            for name, values in zip(names, draw_organs(rng, shape), strict=True):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                as_nifti(values).to_filename(folder / name)
            rows.append((*names, f"patient-{seed}-{len(rows)}", split))
    with (folder / "manifest.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "mask", "group", "split"), *rows])
    return folder
