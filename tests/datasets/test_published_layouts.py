"""Data as publishers ship it, read with no file rewritten."""

import shutil

import numpy as np
import pytest
from PIL import Image
from pydicom.data import get_testdata_file

from dropweights.datasets.examples import read_examples
from dropweights.errors import InputError
from tests.requirements import need_data

RNG = np.random.default_rng(0)


def write(root, images=(), masks=(), **texts):
    mask = np.zeros((24, 24), np.uint8)
    mask[4:12, 6:15] = 255
    for name in (*images, *masks):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = mask if name in masks else RNG.integers(0, 256, mask.shape, np.uint8)
        Image.fromarray(pixels).save(root / name)
    for suffix, text in texts.items():
        (root / f"data.{suffix}").write_text(text)
    return root


def seen(data, root, task="classification"):
    return [
        (str(it.path.relative_to(root)), it.label or str(it.mask.relative_to(root)))
        for it in read_examples(data, task=task)
    ]


def published(root):
    table = "image ID,class label\n1,benign\n10,malignant\n"
    return write(root, ["1.bmp", "10.bmp"], ["1.png", "10.png"], csv=table)


@pytest.mark.parametrize("given", ["", "data.csv"])
def test_ids_find_the_image_and_its_mask(tmp_path, given):
    data = published(tmp_path) / given
    assert seen(data, tmp_path) == [("1.bmp", "benign"), ("10.bmp", "malignant")]
    assert seen(data, tmp_path, "segmentation") == [("1.bmp", "1.png"), ("10.bmp", "10.png")]


@pytest.mark.parametrize("with_tables", [True, False])
def test_two_sets_are_not_taken_for_two_classes(tmp_path, with_tables):
    for name in ("a", "b"):
        published(tmp_path / name)
        if not with_tables:
            (tmp_path / name / "data.csv").unlink()
    with pytest.raises(InputError, match=r"4 masks \(such as a/1.png, for a/1.bmp\)") as caught:
        read_examples(tmp_path)
    assert ("a/data.csv" in str(caught.value)) == with_tables


def test_masks_in_class_folders_are_not_taken_for_images(tmp_path):
    write(tmp_path, ["x/1.png", "mask/1.png"], ["x/1_mask.png"])
    assert seen(tmp_path, tmp_path) == [("mask/1.png", "mask"), ("x/1.png", "x")]


@pytest.mark.parametrize(
    ("image", "mask", "split"),
    [
        ("images/a.jpg", "masks/a.png", None),
        ("Train/Images/a.png", "Train/Ground Truth/a_segmentation.png", "train"),
        ("imagesTr/a.tif", "labelsTr/a.tif", None),
        ("a.1.png", "a.1-mask.png", None),
    ],
)
def test_images_and_masks_pair_by_name(tmp_path, image, mask, split):
    skipped = []
    write(tmp_path, [image, "alone.png"], [mask])
    (found,) = read_examples(tmp_path, lambda path, _: skipped.append(path.name), "segmentation")
    assert (found.path, found.mask, found.split) == (tmp_path / image, tmp_path / mask, split)
    assert skipped == ["alone.png"]


def test_one_hot_columns_and_images_in_subfolders(tmp_path):
    table = "Title\nimage,subject_id,MEL,NV,UNK\nA_1,s1,1.0,0.0,0.0\na_2.JPG,s1,0.0,1.0,0.0\n"
    write(tmp_path, ["part 1/a_1.jpg", "part 2/a_2.jpg"], csv=table)
    examples = read_examples(tmp_path / "data.csv")
    assert [(it.path.name, it.label, it.group) for it in examples] == [
        ("a_1.jpg", "MEL", "s1"),
        ("a_2.jpg", "NV", "s1"),
    ]
    write(tmp_path, csv=table.replace("1.0,0.0\n", "1.0,1.0\n"))
    with pytest.raises(InputError, match="line 4 has a 1 in 2 columns"):
        read_examples(tmp_path / "data.csv")


def test_an_id_that_fits_two_images_is_refused(tmp_path):
    write(tmp_path, ["a/1.png", "b/1.png"], csv="id,label\n1,x")
    with pytest.raises(InputError, match=r"could be .*a/1.png or .*b/1.png"):
        read_examples(tmp_path / "data.csv")
    write(tmp_path, csv="id,label\nb/1,x")
    assert seen(tmp_path / "data.csv", tmp_path) == [("b/1.png", "x")]


def test_a_description_names_what_cannot_be_guessed(tmp_path):
    description = """
        manifest = "data.csv"
        images = "raw/us{}.png"
        masks = "drawn/{}_outline.png"
        columns = { path = "Nr", label = "Histo", group = "Frau", split = "Teil" }
        labels = { 0 = "benign" }
        mask_values = { 0 = 0, 128 = 1, 255 = 2 }
    """
    table = "Nr;Histo;Frau;Teil;label\n7;0;f1;Training;ignored\n"
    write(tmp_path, ["raw/us7.png"], ["drawn/7_outline.png"], csv=table, toml=description)
    (found,) = read_examples(tmp_path / "data.toml")
    assert (found.label, found.group, found.split) == ("benign", "f1", "train")
    (found,) = read_examples(tmp_path / "data.toml", task="segmentation")
    assert (found.mask.name, found.mask_values) == ("7_outline.png", {0: 0, 128: 1, 255: 2})

    for old, new, message in [
        ("Frau", "Mann", "no column 'Mann'"),
        ("masks", "msks", "msks: Extra"),
    ]:
        write(tmp_path, toml=description.replace(old, new))
        with pytest.raises(InputError, match=message):
            read_examples(tmp_path / "data.toml")


def test_the_awkward_manifests():
    folder = need_data("awkward")
    assert read_examples(folder / "no-extension.csv")[0].path == folder / "image.png"
    with pytest.raises(InputError, match="keep each patient's images in one split"):
        read_examples(folder / "subject-id.csv")


def test_the_parts_of_a_download_are_not_taken_for_classes(tmp_path):
    images = [f"part_{1 + n // 2}/a{n}.jpg" for n in range(4)]
    write(tmp_path, images, csv="image_id,dx\na0,nv\na1,mel\na2,nv\na3,mel\n")
    with pytest.raises(InputError, match=r"data.csv gives the images of one folder different"):
        read_examples(tmp_path)
    assert [it for _, it in seen(tmp_path / "data.csv", tmp_path)] == ["nv", "mel"] * 2
    write(tmp_path, csv="image_id,dx\na0,0\na1,0\na2,1\na3,1\n")
    assert [it for _, it in seen(tmp_path, tmp_path)] == ["part_1"] * 2 + ["part_2"] * 2


@pytest.mark.parametrize("sets", [[""], ["a/", "b/"]])
def test_masks_with_names_of_their_own_are_not_taken_for_images(tmp_path, sets):
    write(tmp_path, [f"{it}images/i1.png" for it in sets], [f"{it}masks/m1.png" for it in sets])
    with pytest.raises(InputError, match=rf"a folder of masks \({sets[0]}masks\)"):
        read_examples(tmp_path)


@pytest.mark.parametrize(("mask", "cell"), [("7", "7.png"), ("7", "7"), ("7_mask", "7_mask.png")])
def test_a_mask_that_is_given_by_name_is_never_the_image(tmp_path, mask, cell):
    write(tmp_path, ["images/7.png"], [f"masks/{mask}.png"], csv=f"image,mask\n7.png,{cell}\n")
    data = tmp_path / "data.csv"
    assert seen(data, tmp_path, "segmentation") == [("images/7.png", f"masks/{mask}.png")]
    (tmp_path / f"masks/{mask}.png").unlink()
    with pytest.raises(InputError, match="line 2: there is no"):
        read_examples(data, task="segmentation")


def test_a_compressed_volume_finds_its_mask_by_a_pattern(tmp_path):
    for name in ("in/a.nii.gz", "drawn/a_v2.nii.gz"):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).touch()
    write(tmp_path, toml='images = "in"\nmasks = "drawn/{}_v2.nii.gz"')
    found = seen(tmp_path / "data.toml", tmp_path, "segmentation")
    assert found == [("in/a.nii.gz", "drawn/a_v2.nii.gz")]


def test_a_split_is_kept_under_any_heading(tmp_path):
    table = "id,label,Subset\n1,a,Training\n2,b,test\n3,a,external\n"
    write(tmp_path, ["1.png", "2.png", "3.png"], csv=table)
    assert [it.split for it in read_examples(tmp_path)] == ["train", "test", "external"]


def test_two_cases_of_one_dicom_patient_are_one_group(tmp_path):
    for name in ("1.dcm", "2.dcm"):
        shutil.copy(get_testdata_file("CT_small.dcm"), tmp_path / name)
    write(tmp_path, ["3.png"], csv="id,label,case_id\n1,a,c1\n2,b,c2\n3,a,c3\n")
    assert [it.group for it in read_examples(tmp_path)] == ["1CT1", "1CT1", "c3"]
    write(tmp_path, toml='columns.group = "case_id"')
    assert [it.group for it in read_examples(tmp_path / "data.toml")] == ["c1", "c2", "c3"]


def test_a_rare_label_does_not_make_parts_look_like_classes(tmp_path):
    rows = "".join(f"a{n},{'nv' if n else 'mel'}\n" for n in range(60))
    write(tmp_path, [f"part_{n % 2}/a{n}.jpg" for n in range(60)], csv="id,dx\n" + rows)
    with pytest.raises(InputError, match="different labels"):
        read_examples(tmp_path)
